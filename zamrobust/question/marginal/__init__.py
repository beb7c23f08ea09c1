"""Marginal effects: how a fit's prediction changes with one variable."""
