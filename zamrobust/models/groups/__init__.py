"""Rows in groups: clusters, levels of effects, and units to drop."""
