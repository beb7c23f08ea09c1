"""Small regressions of many kinds, and their t statistics without every small set of units.

The refits use no code of the package.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy import sparse

from zamrobust.bounds.check.sign.regression import WeightedRegression
from zamrobust.bounds.check.significance.inequality import Inequality, Width
from zamrobust.bounds.check.significance.t_statistic import TTest
from zamrobust.bounds.find.sign.workspace import Workspace
from zamrobust.bounds.find.significance.cell_rules import Prepared

DESIGNS = "plain leverage dummies panel pairs two_factors iv iv_panel iv_several".split()  # noqa: SIM905
ERRORS = ["classical", "HC0", "HC2", "HC3", "cluster", "crossed", "two_way"]
TWO_WAY_WEIGHTS = (1.0, 1.2, -0.9)
POWERS = {"HC2": 1, "HC3": 2}


def one_hot(codes):
    return (codes[:, None] == np.unique(codes)).astype(float)


@dataclass(frozen=True)
class Refits:
    """One line for each set. The residuals are on the controls, and zero on dropped rows.

    With several instruments, `a` is the refit's own first stage.
    """

    dropped: np.ndarray
    a: np.ndarray
    x: np.ndarray
    r: np.ndarray
    leverage: np.ndarray

    @cached_property
    def covariance(self):
        return (self.a * self.r).sum(axis=1)

    @cached_property
    def denominator(self):
        products = (self.a * self.x).sum(axis=1)
        return np.where(np.abs(products) > 1e-12, products, np.nan)

    @cached_property
    def estimate(self):
        return self.covariance / self.denominator

    @cached_property
    def residual(self):
        return self.r - self.estimate[:, None] * self.x


@dataclass(frozen=True)
class Example:
    outcome: np.ndarray
    regressor: np.ndarray
    instrument: np.ndarray | None
    controls: np.ndarray
    factors: list
    weights: np.ndarray
    errors: str
    clusterings: list
    groups: np.ndarray | None
    null: float = 0.0

    @property
    def units(self):
        return np.arange(len(self.outcome)) if self.groups is None else self.groups

    @property
    def instruments(self):
        rows = len(self.outcome)
        return [] if self.instrument is None else list(self.instrument.reshape(rows, -1).T)

    @property
    def term_weights(self):
        return TWO_WAY_WEIGHTS if len(self.clusterings) > 1 else (1.0,)

    @cached_property
    def workspace(self):
        regression = WeightedRegression(
            self.outcome,
            self.regressor,
            list(self.controls.T),
            instruments=self.instruments,
            weights=self.weights,
            factors=self.factors,
            groups=self.groups,
        )
        return Workspace(regression)

    @cached_property
    def test(self):
        kind = {
            "classical": self.errors == "classical",
            "leverage_power": POWERS.get(self.errors, 0),
        }
        return TTest(self.workspace.regression, self.null, self.clusterings, **kind)

    def prepared(self, ample=False):
        return Prepared(self.test, self.workspace, ample)

    def inequality(self, side, multiplier):
        return Inequality(self.test, side, lambda count: Width(multiplier, self.term_weights))

    def every_set(self, deepest):
        count = self.units.max() + 1
        sets = [s for size in range(deepest + 1) for s in combinations(range(count), size)]
        dropped = np.zeros((len(sets), count), dtype=bool)
        for line, units in zip(dropped, sets, strict=True):
            line[list(units)] = True
        return dropped

    def refit(self, dropped):
        """By Gram-Schmidt."""
        roots = np.sqrt(self.weights)
        raw = [*(self.instruments or [self.regressor]), self.regressor]
        columns = [column * roots for column in (*raw, self.outcome - self.null * self.regressor)]
        controls = np.column_stack([*map(one_hot, self.factors[1:]), self.controls]).T * roots
        work = np.vstack([controls, *columns])[:, None, :] * ~dropped[:, self.units]
        before, leverage = np.linalg.norm(work, axis=2), 0 * work[0]
        for codes in self.factors[:1]:
            levels = sparse.csr_array(one_hot(codes))
            loading = roots * ~dropped[:, self.units]
            loading /= np.sqrt(loading**2 @ levels @ levels.T).clip(1e-300)
            for column in work:
                column -= loading * (loading * column @ levels @ levels.T)
            leverage += loading**2
        for j in range(len(controls)):
            length = np.linalg.norm(work[j], axis=1)
            unit = work[j] / np.where(length > 1e-9 * before[j], length, np.inf)[:, None]
            work[j + 1 :] -= np.einsum("csn,sn->cs", work[j + 1 :], unit)[..., None] * unit
            leverage += unit**2
        *instruments, x, r = work[len(controls) :]
        a = instruments[0]
        if len(instruments) > 1:
            instruments = np.stack(instruments, axis=2)
            a = (instruments @ (np.linalg.pinv(instruments, 1e-9) @ x[..., None]))[..., 0]
        leverage += a**2 / (a**2).sum(axis=1, keepdims=True).clip(1e-300)
        return Refits(dropped, a, x, r, leverage)

    def spread(self, refits):
        """The standard error without its factor, times the denominator; NaN if there is none."""
        if self.errors == "classical":
            return np.linalg.norm(refits.a, axis=1) * np.linalg.norm(refits.residual, axis=1)
        products = refits.a * refits.residual
        if self.errors in POWERS:
            room = np.where(refits.leverage < 1 - 1e-10, 1 - refits.leverage, np.inf)
            products = products / room ** (POWERS[self.errors] / 2)
        terms = [products @ one_hot(codes) for codes in self.clusterings] or [products]
        variance = np.dot(self.term_weights, [np.sum(term**2, axis=1) for term in terms])
        return np.sqrt(np.where(variance < 0, np.nan, variance))


def draw(seed, units=None):
    """The designs and errors take turns. Every third cycle of them drops whole groups."""
    rng = np.random.default_rng(seed)
    design, errors = DESIGNS[seed % len(DESIGNS)], ERRORS[seed // len(DESIGNS) % len(ERRORS)]
    grouped = seed // (len(DESIGNS) * len(ERRORS)) % 3 == 2
    if design == "iv_several" and errors in (*POWERS, "two_way"):
        errors = "HC0" if errors in POWERS else "cluster"
    units = units or int(rng.integers(22, 31))
    groups = np.sort(rng.permutation(3 * units) % units) if grouped else None
    n = 3 * units if grouped else units
    place = np.arange(n)

    def labels(size):
        """Runs of rows, of about this size."""
        return np.cumsum(rng.random(n) < 1 / size) if rng.random() < 0.5 else place // size

    x = [rng.normal(size=n), rng.permutation(n) % 2 * 1.0, rng.uniform(size=n)][rng.integers(3)]
    noise = rng.standard_t(rng.choice([2, 5, 30]), size=n) * rng.choice([1, 0], p=[0.7, 0.3])
    noise += rng.choice([-1, 1], size=n) * rng.uniform(0.5, 1, size=n)
    controls = np.column_stack([np.ones(n), rng.uniform(-1, 1, (n, 2))])[:, : rng.integers(4)]
    factors = []
    if design == "leverage":
        spike = rng.normal(size=n) * np.where(place < rng.integers(1, 3), 1, rng.uniform(0, 0.5))
        controls = np.column_stack([controls[:, :1], spike])
    elif design == "dummies":
        rare = [np.isin(place, rng.choice(n // 2, rng.integers(1, 7))) for _ in range(2)]
        controls = np.column_stack(
            [controls[:, :2], *rare, rng.random(n) < 0.5][: rng.integers(2, 5)]
        )
    elif design in ("panel", "iv_panel", "pairs", "two_factors") or (
        design == "iv_several" and seed % 2
    ):
        factors = [labels(2 if design == "pairs" else int(rng.choice([3, 6, 12])))]
        factors += [place % 2] * (design == "two_factors")
        controls = controls[:, 1:2]
    clusterings = []
    if errors in ("cluster", "two_way"):
        choices = [labels(int(rng.choice([2, 3, 6]))), *factors[:1], *[groups] * (2 * grouped)]
        clusters = choices[rng.integers(len(choices))]
        if rng.random() < 0.3 and not factors:
            x = rng.normal(size=n)[clusters]
        clusterings.append(clusters)
    if errors in ("crossed", "two_way"):
        clusterings.append(rng.permutation(n) % rng.integers(4, 12))
    if errors == "two_way":
        clusterings.append(clusterings[0] * n + clusterings[1])
    weights = np.ones(n)
    if rng.random() < 0.35:
        weights = rng.lognormal(sigma=rng.choice([0.2, 1.0]), size=n)
    instrument = None
    if design.startswith("iv"):
        instrument, x = (
            x,
            x + x.std() * rng.uniform(0.05, 0.4) * (noise / noise.std() + rng.normal(size=n)),
        )
    if design == "iv_several":
        others = np.column_stack([rng.normal(size=n), place % 3 == 0])[:, : rng.integers(1, 3)]
        instrument, x = np.column_stack([instrument, others]), x + 0.3 * x.std() * others[:, 0]
    y = 3 * x / (x.std() + 0.01) + noise + controls @ rng.normal(size=controls.shape[1])
    return Example(y, x, instrument, controls, factors, weights, errors, clusterings, groups)


def just_crossing(example, refits, critical, kind, size):
    """Moves the null so that the best set of `size` units only just meets the target.

    Returns the example, the inequality that rules the target out, and which sets meet it.
    """
    half = critical * example.spread(refits) / np.abs(refits.denominator)
    half[~(half > 1e-9 * half[0])] = np.nan
    side, sign = {"lose": (1, -1), "both": (1, 1), "gain": (-1, 1)}[kind]
    end = side * refits.estimate + sign * half
    best = np.nanmin(end[refits.dropped.sum(axis=1) <= size])
    level = best + 1e-6 * (end[0] - best)
    # A null above the estimate would make this another target.
    if not side * level < refits.estimate[0]:
        return None
    moved = replace(example, null=example.null + side * level)
    return moved, moved.inequality(side, sign * critical), end < level
