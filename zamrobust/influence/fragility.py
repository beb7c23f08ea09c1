"""Why a result is fragile: signal, noise and shape."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from zamrobust.models.distributions import normal_density


@dataclass(frozen=True)
class Fragility:
    """To first order, dropping `share` of the rows moves a quantity by `noise` × `shape`."""

    target: str
    n_drop: int
    share: float
    """`n_drop` over the number of rows."""
    signal: float
    """The change that the target needs."""
    noise: float
    """√(n Σψ²), for the target's quantity."""
    shape: float
    """The largest predicted change toward the target, over the noise."""

    @property
    def signal_to_noise(self) -> float:
        return self.signal / self.noise

    @property
    def gaussian_shape(self) -> float:
        """The shape of normally distributed scores, in a large sample."""
        return float(normal_density(ndtri(self._useful_share)))

    @property
    def ceiling(self) -> float:
        """√(α(1 − α)): no scores that sum to zero have a larger shape."""
        return float(np.sqrt(self._useful_share * (1 - self._useful_share)))

    @property
    def fragile(self) -> bool:
        """Whether the approximation reaches the target. False is no proof of robustness."""
        return self.signal_to_noise <= self.shape

    @property
    def _useful_share(self) -> float:
        # Rows that push the other way are never dropped, so both benchmarks peak at a half.
        return min(self.share, 0.5)
