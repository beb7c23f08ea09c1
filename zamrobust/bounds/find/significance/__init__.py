"""Tunes and proposes the certificates that `bounds.check.significance` checks."""
