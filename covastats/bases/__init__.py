"""A start for LCOVA that can bend: transforms of the design, the candidates made of them, and their stack."""
