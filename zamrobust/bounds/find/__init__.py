"""Searches for certificates. They are not trusted: a fault here can only lower a bound."""
