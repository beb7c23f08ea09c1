"""Checks bounds on the sign in OLS, WLS and 2SLS. The proofs are in docs/proofs-regression.md."""
