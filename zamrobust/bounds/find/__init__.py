"""Finders: they propose certificates to the checkers, so a fault here can only lower a bound."""
