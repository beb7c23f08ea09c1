"""Checkers: what every lower bound rests on. Nothing here searches or tunes."""
