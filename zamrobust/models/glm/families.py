"""Log-likelihoods that are concave in the linear index, and their means, with derivatives.

Concavity is what makes a refit well defined: there is one maximum or none, from any start.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import erfcx, expit, ndtr, rel_entr

from zamrobust.arrays import Floats
from zamrobust.models.distributions import normal_density

# The exponential overflows soon after this.
_LARGEST_EXPONENT = 708.0

Curve = tuple[Floats, Floats, Floats, Floats]
"""A function of the index, and its first three derivatives."""


class Terms(NamedTuple):
    """Each row's derivatives, at unit weight and unit dispersion."""

    score: Floats
    observed: Floats
    """Observed information: minus the slope of the score."""
    observed_slope: Floats
    expected: Floats
    """Expected information."""
    expected_slope: Floats


class Family(Protocol):
    def terms(self, outcome: Floats, index: Floats) -> Terms:
        """The derivatives; NaN where the index is outside the link's domain."""

    def deviance(self, outcome: Floats, index: Floats) -> Floats: ...

    def mean_curve(self, index: Floats) -> Curve:
        """The outcome's mean, by default for the log link; NaN outside the link's domain."""
        mean = np.exp(index)
        return mean, mean, mean, mean

    def log_mean_curve(self, index: Floats) -> Curve:
        mean, *slopes = self.mean_curve(index)
        first, second, third = (slope / mean for slope in slopes)
        return np.log(mean), first, second - first**2, third - 3 * first * second + 2 * first**3

    @property
    def has_positive_mean(self) -> bool:
        """Only the identity link lets a mean pass zero, where its logarithm's slope has a pole."""
        return True

    def stride(self, index: Floats) -> Floats | float:
        """A change in the index over which the information changes by a factor of about e."""
        return 1.0

    def sides(self, outcome: Floats) -> Floats:
        """+1 or −1 where a row's likelihood rises to a limit as its index goes that way, else 0."""


def _canonical(score: Floats, information: Floats, slope: Floats) -> Terms:
    return Terms(score, information, slope, information, slope)


def _logit_terms(outcome: Floats, index: Floats) -> Terms:
    """From one exponential, and in place, as refits spend most of their time here."""
    chance = np.minimum(index, _LARGEST_EXPONENT, dtype=float)
    np.exp(chance, out=chance)
    rest = 1 / (1 + chance)
    chance *= rest
    # Neither side cancels in a tail.
    score = (outcome - 1) * chance
    score += outcome * rest
    spread = chance * rest
    rest -= chance
    rest *= spread
    return _canonical(score, spread, rest)


def _mirrored(slopes: tuple[Floats, Floats, Floats]) -> tuple[Floats, Floats, Floats]:
    """The derivatives of f(−η), from those of f at −η."""
    return -slopes[0], slopes[1], -slopes[2]


def _log_normal(index: Floats, first: Floats) -> tuple[Floats, Floats, Floats]:
    """Three derivatives of log Φ(η), from the first."""
    second = -first * (index + first)
    return first, second, -second * (index + first) - first * (1 + second)


def _normal_hazards(index: Floats) -> tuple[Floats, Floats]:
    """φ/Φ at η and at −η. The larger gives the smaller, which saves the costlier function."""
    larger = np.sqrt(2 / np.pi) / erfcx(np.abs(index) / np.sqrt(2))
    density = normal_density(index)
    smaller, negative = density / (1 - density / larger), index < 0
    return np.where(negative, larger, smaller), np.where(negative, smaller, larger)


def _log_gumbel(hazard: Floats) -> tuple[Floats, Floats, Floats]:
    """Three derivatives in η of log(1 − exp(−hazard)), where the hazard is exp(η)."""
    first = hazard / np.expm1(hazard)
    second = first * (1 - hazard - first)
    return first, second, second * (1 - hazard - first) - first * (hazard + second)


@dataclass(frozen=True)
class Binomial(Family):
    """Outcomes between 0 and 1."""

    link: str
    """`"logit"`, `"probit"`, `"cloglog"` or `"loglog"`."""

    def _hazard(self, index: Floats) -> Floats:
        """For the two Gumbel links. The clip keeps its square finite."""
        return np.exp(np.clip(index if self.link == "cloglog" else -index, -300, 300))

    def mean_curve(self, index: Floats) -> Curve:
        if self.link == "logit":
            chance, rest = expit(index), expit(-index)
            density = chance * rest
            return chance, density, density * (rest - chance), density * (1 - 6 * density)
        if self.link == "probit":
            density = normal_density(index)
            return ndtr(index), density, -index * density, (np.square(index) - 1) * density
        side, hazard = 1 if self.link == "cloglog" else -1, self._hazard(index)
        survival = np.exp(-hazard)
        density, rest = hazard * survival, 1 - hazard
        chance = -np.expm1(-hazard) if side > 0 else survival
        return chance, density, side * density * rest, density * (np.square(rest) - hazard)

    def _log_chances(self, index: Floats) -> tuple[tuple[Floats, Floats, Floats], ...]:
        """The derivatives of log P(success) and of log P(failure). Neither cancels in a tail."""
        if self.link == "probit":
            up, down = _normal_hazards(index)
            return _log_normal(index, up), _mirrored(_log_normal(-index, down))
        hazard = self._hazard(index)
        event, survival = _log_gumbel(hazard), (-hazard, -hazard, -hazard)
        if self.link == "cloglog":
            return event, survival
        return _mirrored(survival), _mirrored(event)

    def terms(self, outcome: Floats, index: Floats) -> Terms:
        if self.link == "logit":
            return _logit_terms(outcome, index)
        up, down = self._log_chances(index)
        first, second, third = (
            outcome * one + (1 - outcome) * other for one, other in zip(up, down, strict=True)
        )
        return Terms(first, -second, -third, -up[0] * down[0], -up[1] * down[0] - up[0] * down[1])

    def deviance(self, outcome: Floats, index: Floats) -> Floats:
        if self.link == "logit":
            chance, rest = expit(index), expit(-index)
        else:
            (up, *_), (down, *_) = self._log_chances(index)
            chance, rest = down / (down - up), up / (up - down)
        return np.asarray(2 * (rel_entr(outcome, chance) + rel_entr(1 - outcome, rest)))

    def sides(self, outcome: Floats) -> Floats:
        return np.asarray(1.0 * (outcome == 1) - (outcome == 0))


@dataclass(frozen=True)
class PowerVariance(Family):
    """Variance μ to a power: Gaussian 0, Poisson 1, Tweedie between, gamma 2, inverse Gaussian 3.

    The link is the log, for powers from 1 to 2, or else the canonical μ^(1 − power).
    """

    power: float
    log_link: bool

    def _mean(self, index: Floats) -> Floats:
        if self.log_link:
            return np.exp(index)
        return np.where(index > 0, index, np.nan) ** (1 / (1 - self.power)) if self.power else index

    def mean_curve(self, index: Floats) -> Curve:
        mean = self._mean(index)
        if self.log_link:
            return mean, mean, mean, mean
        if not self.power:
            return mean, np.ones_like(index), np.zeros_like(index), np.zeros_like(index)
        exponent = 1 / (1 - self.power)
        first = exponent * mean / index
        second = (exponent - 1) * first / index
        return mean, first, second, (exponent - 2) * second / index

    @property
    def has_positive_mean(self) -> bool:
        return self.log_link or bool(self.power)

    def terms(self, outcome: Floats, index: Floats) -> Terms:
        mean, bend = self._mean(index), 1 - self.power
        if not self.power:
            return _canonical(outcome - mean, np.ones_like(mean), np.zeros_like(mean))
        if not self.log_link:
            information = mean / index / bend**2
            slope = information / index * self.power / bend
            return _canonical((outcome - mean) / bend, information, slope)
        if not bend:
            return _canonical(outcome - mean, mean, mean)
        weight = np.exp(bend * index)
        seen, due, rise = outcome * weight, mean * weight, 1 + bend
        return Terms(
            seen - due, rise * due - bend * seen, rise**2 * due - bend**2 * seen, due, rise * due
        )

    def deviance(self, outcome: Floats, index: Floats) -> Floats:
        mean, bend, rise = self._mean(index), 1 - self.power, 2 - self.power
        if not self.power:
            return np.square(outcome - mean)
        if not bend:
            return np.asarray(2 * (rel_entr(outcome, mean) - outcome + mean))
        if not rise:
            return np.asarray(2 * (outcome / mean - 1 - np.log(outcome / mean)))
        return 2 * (outcome**rise / (bend * rise) - outcome * mean**bend / bend + mean**rise / rise)

    def stride(self, index: Floats) -> Floats | float:
        if self.log_link:
            return 1.0
        return np.abs(index) / 2 if self.power else np.inf

    def sides(self, outcome: Floats) -> Floats:
        return np.asarray(-1.0 * (outcome == 0) * (self.log_link and self.power < 2))


@dataclass(frozen=True)
class NegativeBinomial(Family):
    """Variance μ + αμ² for a known α, with the log link."""

    alpha: float

    def terms(self, outcome: Floats, index: Floats) -> Terms:
        mean = np.exp(index)
        damping = 1 / (1 + self.alpha * mean)
        expected = mean * damping
        observed = expected * damping * (1 + self.alpha * outcome)
        slope = observed * (2 * damping - 1)
        return Terms((outcome - mean) * damping, observed, slope, expected, expected * damping)

    def deviance(self, outcome: Floats, index: Floats) -> Floats:
        mean, size = np.exp(index), 1 / self.alpha
        return np.asarray(2 * (rel_entr(outcome, mean) - rel_entr(outcome + size, mean + size)))

    def sides(self, outcome: Floats) -> Floats:
        return np.asarray(-1.0 * (outcome == 0))
