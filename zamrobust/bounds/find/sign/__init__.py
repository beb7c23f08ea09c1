"""Finds certificates for the sign in OLS, WLS and 2SLS."""
