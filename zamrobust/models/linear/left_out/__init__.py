"""Least squares and 2SLS without some units, by downdating one fit.

Enumeration, the table of groups, the cluster jackknife, the concentration and valuation all leave
units out through this package. `coordinates` makes the fit's columns orthonormal, and solves any
subset from its Gram matrix. `without_rows` and `without_groups` are quicker for one unit at a time,
and `each_unit` chooses between them.
"""
