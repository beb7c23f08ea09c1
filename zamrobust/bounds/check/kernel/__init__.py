"""The inequalities that every family of proofs shares. docs/proofs.md states them by name."""
