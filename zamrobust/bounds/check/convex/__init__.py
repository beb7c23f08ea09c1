"""Checkers for likelihood models and Huber regression.

docs/proofs-convex.md states each lemma under the name that is used here, and defines the symbols.
"""
