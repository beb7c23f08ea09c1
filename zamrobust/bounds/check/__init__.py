"""The trusted part of the proofs: data, a size and a certificate in, proved or not out.

Nothing here has a budget, a cache or a tuning, and nothing imports from `bounds.find`.
"""
