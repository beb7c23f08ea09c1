"""Checks that no k units change significance in OLS, WLS or two-stage least squares.

A certificate is the tuned parameters of a chain of inequalities. Each class here is one link: it is
made from earlier links and from parameters, which it validates. docs/proofs-significance.md has the
lemmas, under the names and with the symbols that are used here.
"""
