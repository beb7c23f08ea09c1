"""Absorbing fixed effects, without a matrix of dummies."""
