"""Finds proofs of the sign in OLS, WLS and 2SLS, by proposing parameters to `check.sign`."""
