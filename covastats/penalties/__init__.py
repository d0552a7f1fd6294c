"""The penalties that a fit can ask for. ``solver.objective`` says what a penalty is."""
