"""Likelihood and Huber refits from the textbook formulas, in batches. No code of ours is used."""

import warnings
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import statsmodels.api as sm
from scipy import special, stats

import zamrobust as zr
from zamrobust.bounds.budget import Budget
from zamrobust.bounds.check.kernel.proved import UnprovableError
from zamrobust.bounds.find.convex.convex_bounds import HuberBound, LikelihoodBound
from zamrobust.models.groups.grouping import Grouping
from zamrobust.question.targets import named_target
from zamrobust.question.units import Units

LINKS = sm.families.links
FAMILIES = {
    "logit": lambda: sm.families.Binomial(),
    "probit": lambda: sm.families.Binomial(LINKS.Probit()),
    "cloglog": lambda: sm.families.Binomial(LINKS.CLogLog()),
    "loglog": lambda: sm.families.Binomial(LINKS.LogLog()),
    "poisson": lambda: sm.families.Poisson(),
    "negative binomial": lambda: sm.families.NegativeBinomial(alpha=0.5),
    "gamma": lambda: sm.families.Gamma(LINKS.Log()),
    "tweedie": lambda: sm.families.Tweedie(var_power=1.5),
    "gaussian": lambda: sm.families.Gaussian(),
}
BINARY = ("logit", "probit", "cloglog", "loglog")
KINDS = [*FAMILIES, "logit", "poisson", "huber", "huber"]


def mean_and_slope(kind, index):
    if kind == "gaussian":
        return index, np.ones_like(index)
    if kind == "logit":
        return special.expit(index), special.expit(index) * special.expit(-index)
    if kind == "probit":
        return special.ndtr(index), np.exp(-(index**2) / 2) / np.sqrt(2 * np.pi)
    if kind == "cloglog":
        return -np.expm1(-np.exp(index)), np.exp(index - np.exp(index))
    if kind == "loglog":
        return np.exp(-np.exp(-index)), np.exp(-index - np.exp(-index))
    return np.exp(index), np.exp(index)


def score_and_information(kind, outcome, index):
    """The score and the expected information. Saturated rows have neither."""
    mean, slope = mean_and_slope(kind, index)
    power = {"poisson": 1, "gamma": 2, "tweedie": 1.5}.get(kind, 0)
    variance = mean * (1 - mean) if kind in BINARY else mean**power
    if kind == "negative binomial":
        variance = mean + 0.5 * mean**2
    ratio = slope / np.maximum(variance, 1e-14)
    return (outcome - mean) * ratio, slope * ratio


def observed_information(kind, outcome, index):
    before, after = (score_and_information(kind, outcome, index + at)[0] for at in (-1e-4, 1e-4))
    return (before - after) / 2e-4


def solved(design, weights, vectors):
    """Solves each batch's normal equations. The ridge leaves emptied columns where they are."""
    gram = (design.T * weights[:, None, :]) @ design + 1e-11 * np.eye(design.shape[1])
    return np.linalg.solve(gram, vectors[:, :, None])[:, :, 0]


@dataclass
class Regression:
    kind: str
    design: np.ndarray
    outcome: np.ndarray
    contrast: np.ndarray
    offset: np.ndarray
    weights: np.ndarray
    units: np.ndarray
    clusters: np.ndarray
    cov_type: str
    use_t: bool
    observed: bool
    tuning: float = 1.345

    def host(self):
        if self.kind == "huber":
            norm = sm.robust.norms.HuberT(self.tuning)
            return sm.RLM(self.outcome, self.design, norm).fit(conv="coefs", tol=1e-12, maxiter=500)
        family = FAMILIES[self.kind]()
        model = sm.GLM(self.outcome, self.design, family, self.offset, var_weights=self.weights)
        options = {"cov_type": self.cov_type, "use_t": self.use_t, "maxiter": 200}
        if self.cov_type == "cluster":
            options["cov_kwds"] = {"groups": self.clusters}
        start = model.fit(tol=1e-13, tol_criterion="params")
        method = "newton" if self.observed or self.cov_type != "nonrobust" else "IRLS"
        return model.fit(start.params, method=method, **options)

    def fitted(self):
        """Our estimand, or None if the host or zamrobust refuses the full sample."""
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            try:
                results = self.host()
                estimand = zr.wrap(results).host.model.estimand(self.contrast)
                self.start = np.asarray(results.params)
                return estimand if estimand.full.has_se else None
            except (zr.ZamrobustError, np.linalg.LinAlgError, ValueError):
                return None

    @np.errstate(all="ignore")
    def refit(self, kept):
        """The estimate and the interval's half-width, for each mask over the units."""
        keep = kept[:, self.units].astype(float)
        rank = np.linalg.matrix_rank((self.design.T * keep[:, None, :]) @ self.design, 1e-9, True)
        return (self._huber if self.kind == "huber" else self._likelihood)(keep, rank)

    def _likelihood(self, keep, rank):
        design, weights = self.design, keep * self.weights
        coefficients = np.tile(self.start, (len(keep), 1))
        active = np.arange(len(keep))
        for _ in range(60):
            index = coefficients[active] @ design.T + self.offset
            score, expected = score_and_information(self.kind, self.outcome, index)
            if self.kind in ("gamma", "tweedie", "negative binomial"):
                # Fisher's scoring can cycle when the model fits badly.
                expected = observed_information(self.kind, self.outcome, index)
            step = solved(design, weights[active] * expected, (weights[active] * score) @ design)
            moves = np.abs(keep[active] * (step @ design.T)).max(axis=1)
            coefficients[active] += step / np.maximum(moves * (self.kind != "gaussian"), 1)[:, None]
            active = active[np.abs((weights[active] * score) @ design * step).sum(axis=1) > 1e-15]
            if not len(active):
                break
        index = keep * (coefficients @ design.T + self.offset)
        score, expected = score_and_information(self.kind, self.outcome, index)
        observed = observed_information(self.kind, self.outcome, index)
        bread = observed if self.observed or self.cov_type != "nonrobust" else expected
        inverse = solved(design, weights * bread, np.tile(self.contrast, (len(keep), 1)))
        terms = weights * score * (inverse @ design.T)
        separated = keep * (np.abs(score) + expected < 1e-9) * (self.weights > 0)
        rows, columns = keep.sum(axis=1) - separated.sum(axis=1), rank - separated.any(axis=1)
        if self.start_is_separated():
            rows, columns = keep.sum(axis=1), rank
        dof, variance = rows - columns, (terms**2).sum(axis=1)
        if self.cov_type == "nonrobust":
            variance = inverse @ self.contrast
            if self.kind in ("gamma", "tweedie", "gaussian"):
                variance *= (weights * score**2 / np.maximum(expected, 1e-300)).sum(axis=1) / dof
        elif self.cov_type == "cluster":
            member = np.equal.outer(self.clusters, np.unique(self.clusters))
            groups = ((keep - separated * (not self.start_is_separated())) @ member > 0).sum(axis=1)
            variance = (
                ((terms @ member) ** 2).sum(axis=1) * groups / (groups - 1) * (rows - 1) / dof
            )
            dof = groups - 1
        critical = stats.t.ppf(0.975, dof) if self.use_t else stats.norm.ppf(0.975)
        determined = inverse @ self.contrast < 1e7
        return np.where(determined, coefficients @ self.contrast, np.nan), critical * np.sqrt(
            variance
        )

    def start_is_separated(self):
        score, expected = score_and_information(
            self.kind, self.outcome, self.design @ self.start + self.offset
        )
        return bool(((np.abs(score) + expected < 1e-9) & (self.weights > 0)).any())

    def _huber(self, keep, rank):
        design, outcome, rows = self.design, self.outcome, keep.sum(axis=1).astype(int)

        def cutoffs(residuals, chosen):
            sizes = np.sort(np.where(keep[chosen] > 0, np.abs(residuals), np.inf), axis=1)
            middle = np.column_stack([(rows[chosen] - 1) // 2, rows[chosen] // 2])
            median = np.take_along_axis(sizes, middle, axis=1).mean(axis=1, keepdims=True)
            return self.tuning * median / special.ndtri(0.75)

        coefficients, active = solved(design, keep, (keep * outcome) @ design), np.arange(len(keep))
        for _ in range(300):
            residuals = outcome - coefficients[active] @ design.T
            weights = keep[active] * np.fmin(1, cutoffs(residuals, active) / np.abs(residuals))
            step = solved(design, weights, (weights * residuals) @ design)
            coefficients[active] += step
            active = active[np.abs(step).max(axis=1) > 1e-8]
            if not len(active):
                break
        residuals = outcome - coefficients @ design.T
        cutoff = cutoffs(residuals, slice(None))
        share = (keep * (np.abs(residuals) <= cutoff)).sum(axis=1) / rows
        squares = (keep * residuals.clip(-cutoff, cutoff) ** 2).sum(axis=1) / (rows - rank)
        form = solved(design, keep, np.tile(self.contrast, (len(keep), 1))) @ self.contrast
        se = (1 + rank / rows * (1 - share) / share) / share * np.sqrt(squares * form)
        return np.where(form < 1e7, coefficients @ self.contrast, np.nan), stats.norm.ppf(
            0.975
        ) * se

    def bound(self, estimand, name, null, most, certify, finder=object):
        """What the convex proofs alone give for the named target, with finders of one class."""
        kind = HuberBound if self.kind == "huber" else LikelihoodBound
        method = kind(estimand, self.dropping(), most, Budget(certify))
        target = named_target(name, estimand.full, 0.95, null)
        if not method.applies(target):
            return 1
        with np.errstate(all="ignore"), suppress(UnprovableError):
            method.finders = [each for each in method.finders if isinstance(each, finder)]
        return method.prove(target, 1, most).lower_bound

    def dropping(self):
        grouped = self.units.max() + 1 < len(self.units)
        return Units(len(self.units), Grouping(self.units) if grouped else None)


def random_regression(seed, rows, units=None, kind=None):
    """With rare dummies, heavy tails, fill values, weights, offsets and contrasts, at random."""
    rng = np.random.default_rng(seed)
    kind = kind or KINDS[seed % len(KINDS)]
    columns = [rng.integers(2, size=rows) if rng.random() < 0.5 else rng.normal(size=rows)]
    if rng.random() < 0.9:
        columns.append(np.ones(rows))
    if rng.random() < 0.5:
        control = rng.standard_t(rng.choice([2, 5, 50]), rows)
        columns.append(control / control.std() + rng.choice([0, 0.7]) * columns[0])
    plain = len(columns)
    for _ in range(rng.choice(3, p=[0.55, 0.3, 0.15])):
        columns.append(rng.permutation(rows) < rng.integers(1, max(rows // 12, 7)))
    design = np.column_stack(columns).astype(float)
    offset = rng.normal(size=rows) * rng.choice([0, 0.3]) * (kind != "huber")
    index = design @ rng.normal(0, 0.3, design.shape[1]) + offset
    mean = mean_and_slope("gaussian" if kind == "huber" else kind, index)[0]
    if kind in BINARY:
        trials = rng.choice([1, 1, 6])
        outcome = rng.binomial(trials, mean) / trials
    elif kind in ("gaussian", "huber"):
        outcome = mean + rng.standard_t(rng.choice([1.5, 4, 50]), rows)
        outcome = outcome.round(1) if rng.random() < 0.3 else outcome
    elif kind == "gamma":
        outcome = mean * rng.gamma(4, 0.25, rows)
    else:
        outcome = rng.poisson(mean * rng.choice([1, 5]) * rng.gamma(5, 0.2, rows)).astype(float)
    if plain == 3 and rng.random() < 0.1:
        design[rng.integers(rows), 2] = rng.choice([30, 1e3])
    contrast = np.eye(design.shape[1])[0] * rng.choice([1, -3])
    if plain > 1 and rng.random() < 0.2:
        contrast[plain - 1] = rng.normal()
    weights = np.ones(rows)
    if kind != "huber" and rng.random() < 0.3:
        weights = rng.lognormal(0, 0.5, rows) * (rng.random(rows) > 0.03)
    codes = np.arange(rows)
    if units:
        codes = np.sort(np.append(np.arange(units), rng.integers(units, size=rows - units)))
    clusters = [codes // 2, codes, rng.permutation(rows) % 20][rng.integers(3)]
    cov_type = str(rng.choice(["nonrobust", "nonrobust", "HC0", "cluster"]))
    options = (
        cov_type,
        bool(rng.integers(2)),
        bool(rng.integers(2)),
        rng.choice([1.0, 1.345, 2.0]),
    )
    return Regression(kind, design, outcome, contrast, offset, weights, codes, clusters, *options)


def tight_null(name, side, estimates, half_widths):
    """A null that the best of these refits only just passes, or None if the target is another.

    The first refit is the full sample's, and the estimate must move towards `side`.
    """
    end = {"sign": 0, "lose": -1, "gain": 1, "both": 1}[name]
    reached = side * estimates - (end * half_widths if end else 0)
    null = side * (np.nanmax(reached) - 1e-5 * half_widths[0])
    past = side * (estimates[0] - null) / half_widths[0]
    low, high = {"sign": (-np.inf, 0), "lose": (-np.inf, -1), "gain": (0, 1), "both": (-np.inf, 0)}[
        name
    ]
    return null if low + 1e-3 < past < high - 1e-3 else None
