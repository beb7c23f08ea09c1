import numpy as np
import pytest


@pytest.fixture(autouse=True)
def infinities_are_values():
    """As in the proof methods, where a term that is not finite proves nothing."""
    with np.errstate(all="ignore"):
        yield
