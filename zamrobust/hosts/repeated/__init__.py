"""The adapter of last resort: a fit's own library repeats it on the rows that are kept."""
