"""Says where a p-value comes from, if it is not that of the estimate's t statistic."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Inference:
    """The test behind an audit's p-values. Its solutions give them, through `pvalue`."""

    name: str
    """As it stands in a sentence, such as `the wild cluster bootstrap`."""
    draws: int | None = None
    weights: str | None = None
    """A bootstrap's weights: `"Rademacher"` or `"Webb"`."""
    seed: int | None = None
    """None if nothing is random, as when every pattern of signs is tried."""
    margin: float = 0.0
    """How far past the level a set's p-value must be: two Monte Carlo standard errors."""
