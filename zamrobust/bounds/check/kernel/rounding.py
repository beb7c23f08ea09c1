"""The one rule for floating-point error.

A result that is computed from n terms is within `rounding(n)` times the sum of their absolute
values of the exact one. Each inequality is weakened by that much.
"""

import numpy as np

EPSILON = float(np.finfo(np.float64).eps)


def rounding(terms: float = 0) -> float:
    """The relative error of a sum of `terms` products, with room for 100 further operations."""
    return (100 + 4 * terms) * EPSILON


MARGIN = rounding(2**20)
"""About 1e-9: for a formula whose operations are not counted, special functions among them."""
