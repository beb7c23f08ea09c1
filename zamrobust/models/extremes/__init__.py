"""Rows and values so extreme that they mask each other, or hide a column's rank."""
