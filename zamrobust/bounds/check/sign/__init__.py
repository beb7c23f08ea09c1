"""Checks bounds on the sign in OLS, WLS and 2SLS.

The lemmas and symbols are those of docs/proofs-regression.md and docs/proofs-designs.md. Each step
is an object, made from earlier steps and from parameters that it does not trust. It raises
`UnprovableError` if they are not valid, or do not belong together.
"""
