"""The inequalities that every family of proofs shares. docs/proofs-kernel.md states them."""
