"""The results of models with random intercepts."""
