"""Expansions of small regressions, beside the truth about some of their sets.

A lemma is a formula in the lengths of shifts. The tests evaluate it twice, set by set. At the true
lengths it must exceed the true value, which tests the lemma. At the checker's own lengths it must
not exceed the checker's bound, so that no term of it can be lost from the code.
"""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain as joined
from itertools import islice, product
from typing import NamedTuple

import numpy as np
from support.projections import Projections, norms
from support.significance_sweep import FULL, planted_sets
from support.t_statistics import DESIGNS, ERRORS, draw, one_hot

from zamrobust.bounds.check.significance.anchor_fit import AnchorFit
from zamrobust.bounds.check.significance.branches import Branch
from zamrobust.bounds.check.significance.expansion import Expansion
from zamrobust.bounds.check.significance.shifts import RefitShifts, Shift
from zamrobust.bounds.find.best_bound import FAILURES
from zamrobust.bounds.find.significance.cell_rules import CellRule
from zamrobust.bounds.find.significance.gram_metric import best_gram_bound

# The data are declared this inexact, so that the margins for rounding can be seen.
ROUNDING = 1e-6
CYCLE = 3 * len(DESIGNS) * len(ERRORS)


class Lengths(NamedTuple):
    """Of one vector's shift, for each set."""

    radius: np.ndarray
    unnested: np.ndarray
    whole: np.ndarray
    spanning: np.ndarray
    loose: np.ndarray


class View:
    """The lengths in a lemma's formula: the true ones, or the checker's at each set's distance."""

    def __init__(self, case, exact):
        self._case, self._exact, refit, at = case, exact, case.refit, case.true.at
        self.a, self.x, self.e = map(self.of, (case.a, case.x, case.e))
        self.move = np.abs(case.move) if exact else refit.move[at]
        self.error, self.rounding = (0, 0) if exact else (case.expansion.error, refit.rounding[at])
        self.moved = Lengths(*(e + self.move * x for e, x in zip(self.e, self.x, strict=True)))
        """Of e − Δx."""

    def of(self, vector):
        true, kinds = self._case.true, self._case.kinds
        if not self._exact:
            shift = Shift(self._case.expansion, vector)
            return Lengths(*(getattr(shift, name)[true.at] for name in Lengths._fields))
        whole, unnested, slopes, intercepts = true.of(vector)
        # The length of zδ within cells, which is at least |δ|.
        radius = norms((true.within @ slopes[..., None])[..., 0])
        in_cells = (true.length_in(intercepts, cells) for cells in (kinds.spanning, kinds.loose))
        return Lengths(radius, norms(unnested), norms(whole), *in_cells)


class Case:
    """Only `free` random units may change, or any if that is None. No set has more than `count`."""

    def __init__(self, seed, units, free, count):
        self.rng = rng = np.random.default_rng([3, seed])
        example, order, self.seed = draw(seed, units), rng.permutation(units), seed
        if free and free > 1:
            # Neighbours share clusters and cells.
            order = np.roll(np.arange(units), order[0])
        rows, first = len(example.outcome), example.units == order[0]
        # A control that the first free unit moves, and dummies that cut each other into cells.
        more = [rng.uniform(-1, 1, rows) * (1 + 0.5 * first)] * (seed % 13 > 0)
        more += [first | (rng.random(rows) < 0.4) for _ in range(2 * (seed % 4 == 1))]
        example = replace(example, controls=np.column_stack([example.controls, *more]))
        self.example = example
        settled = order[free or units :]
        dropped = settled[: seed // 3 % 2]
        self.branch = Branch(count + len(dropped), settled, dropped)
        self.inside = np.zeros(units, dtype=bool)
        self.inside[order[:count]] = rng.random(count) < 0.4
        self.inside[dropped] = True
        prepared, costs = example.prepared(rng.random() < 0.5), rng.lognormal(size=units)
        prepared.statistic.rounding = ROUNDING
        choices = prepared.cells(
            CellRule(99 if seed % 4 == 1 else rng.choice([0, 5]), 10, rng.choice([0.25, 0.6])),
            count,
        )
        self.grams = [best_gram_bound(kinds, self.branch) for kinds in choices]
        self.expansion, *wide = (Expansion(gram, self.inside, costs) for gram in self.grams)
        self.kinds, self.wide = self.expansion.kinds, next(iter(wide), None)
        self.anchor = anchor = AnchorFit(self.kinds, self.inside)
        self.a, self.x, self.e = anchor.instrument, anchor.regressor, anchor.residual
        a, e = Shift(self.expansion, self.a), Shift(self.expansion, self.e)
        x = a if self.x is self.a else Shift(self.expansion, self.x)
        self.refit = RefitShifts(anchor, a, x, e)
        if free:
            self.sets = np.tile(self.inside, (2**free, 1))
            self.sets[:, order[:free]] = list(product([False, True], repeat=free))
        else:
            self.sets = self._locally_worst(planted_sets(example, rng, count))
        self.true = true = Projections(example, self.expansion, self.sets)
        self.points = sorted({127, *true.at.tolist()})[:: -1 if free else -20]
        self.move = true.covariance(self.a, self.e) / true.covariance(self.a, self.x)
        self.moved = self.e - self.move[:, None] * self.x
        """e − Δx."""
        self.products = true.residual(self.a) * true.residual(self.moved)
        self.clusterings = [one_hot(it.codes) for it in example.test.clusterings]

    def _locally_worst(self, sets):
        """The sets that swaps make worst for the shifts of a and e, and some planted ones."""
        worst, rng = [], self.rng
        for vector in (self.a, self.e):
            pool = sets[1:]
            for _ in range(4):
                shifts = norms(Projections(self.example, self.expansion, pool).fitted(vector))
                pool = np.tile(pool[shifts.argmax()], (24, 1))
                for line in pool[1:]:
                    line[[rng.choice(np.flatnonzero(line)), rng.choice(np.flatnonzero(~line))]] ^= (
                        True
                    )
            worst.append(pool[0])
        return np.vstack([sets[:20], *worst])

    @cached_property
    def views(self):
        return View(self, exact=True), View(self, exact=False)

    def columns(self):
        """For each set and moving cell, a column of the tables that covers its change."""
        true, tables, moving = self.true, self.expansion.tables, self.kinds.moving
        members = true.codes[:, None] == np.flatnonzero(moving)
        pieces = (one_hot(self.example.units).T @ members) > 0
        shares = pieces / pieces.sum(axis=1, keepdims=True).clip(1)
        spent = true.changed * self.expansion.distance.costs @ shares
        # It is the dearest that the change can pay for.
        return np.where(tables.costs <= spent[..., None] * (1 + 1e-12), tables.costs, -1).argmax(
            axis=2
        )

    @staticmethod
    def entries(table, columns):
        return table[np.arange(len(table)), columns]

    def chain(self, true, formula, bound):
        """What must not fall from one entry to the next."""
        return true, *map(formula, self.views), bound[self.true.at]


def case(seed):
    """Most have one to three free units, so that the bounds are nearly exact. Every 11th has 50."""
    with suppress(*FAILURES):
        if seed % 11 == 10:
            return Case(seed, 50, None, 3)
        free = (1, 1, 2, 1, 3)[seed % 5]
        return Case(seed, 16 + 4 * free, free, free)


def cases(errors, designs, settled):
    """In an order that mixes the designs. Unless `settled`, only those in which any unit is free.

    They are made anew for each test, so that a mutation run sees which code each test reaches.
    """
    for turn in range(100 * CYCLE if FULL else 3 * CYCLE):
        seed = 40 * turn % CYCLE + turn // CYCLE * CYCLE
        design, kind = DESIGNS[seed % len(DESIGNS)], ERRORS[seed // len(DESIGNS) % len(ERRORS)]
        wanted = design in designs and kind in errors and (settled or seed % 11 == 10)
        if wanted and (made := case(seed)):
            yield made


def holds(lemma, errors=ERRORS, designs=DESIGNS, number=24, settled=True, also=(), exact=()):
    """Asserts the lemma's chains. Returns, for each, the largest ratio of its ends.

    A chain with a formula in it must also end in a bound that equals the formula for some set,
    and for every set if its name is among the `exact`. `also` has the seeds of rare cases.
    """
    closest, least_gap = {}, {}
    usual = islice(cases(errors, designs, settled), number * (100 if FULL else 1))
    for each in joined(map(case, also), usual):
        for name, *chain in lemma(each):
            chain = np.array(np.broadcast_arrays(*chain))
            assert (np.diff(chain, axis=0) >= -1e-10).all(), (name, each.seed)
            assert name not in exact or np.allclose(*chain[-2:], 1e-6, 1e-9), (name, each.seed)
            share = (chain[0] / (np.abs(chain[-1]) + 1e-4)).max(initial=0)
            closest[name] = max(closest.get(name, 0), share)
            if len(chain) > 2:
                gaps = (chain[-1] - chain[-2] + 1e-7) / (np.abs(chain[-1]) + 1e-12)
                least_gap[name] = min(least_gap.get(name, 1), gaps.min(initial=1))
    assert closest
    assert max(least_gap.values(), default=0) < 0.01, least_gap
    return closest
