"""What is not a certificate proves nothing, and one that is proves only what it covers."""

from copy import copy
from dataclasses import replace
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest
from support.t_statistics import Example

from zamrobust.bounds.check.kernel.proved import Proved, UnprovableError
from zamrobust.bounds.check.significance.anchor_fit import AnchorFit
from zamrobust.bounds.check.significance.branches import Branch, InBranch, Tree, check_tree
from zamrobust.bounds.check.significance.cell_kinds import CellKinds
from zamrobust.bounds.check.significance.classical_errors import ClassicalErrors
from zamrobust.bounds.check.significance.conditions import (
    CoarseBound,
    Condition,
    FineBound,
    check_conditions,
)
from zamrobust.bounds.check.significance.confinement import Ceiling, confined
from zamrobust.bounds.check.significance.expansion import Expansion
from zamrobust.bounds.check.significance.gram_bound import GramBounds
from zamrobust.bounds.check.significance.leverage_inflation import Leverages
from zamrobust.bounds.check.significance.partial_correlation import PartialCorrelation
from zamrobust.bounds.check.significance.sandwich_errors import (
    SandwichErrors,
    SandwichTuning,
    score_direction,
)
from zamrobust.bounds.check.significance.shifts import RefitShifts, Shift
from zamrobust.bounds.check.significance.t_statistic import TStatistic

ROWS = 80
THREE, PLAIN = Branch(3), SandwichTuning([127])
EVERYWHERE = np.ones(128, dtype=bool)


def example(errors="HC0", instruments=0):
    rng = np.random.default_rng(0)
    x, noise, control, *others = rng.uniform(-1, 1, (5, ROWS))
    columns = (
        np.column_stack([x + others[0] / 9, others[1]])[:, :instruments] if instruments else None
    )
    controls = np.column_stack([np.ones(ROWS), control])
    return Example(2 * x + noise, x, columns, controls, [], np.ones(ROWS), errors, [], None)


def chain(problem=None, multiplier=-2.0, branch=THREE, tuning=PLAIN, costs=0.01):
    """Every link of a proof, from plain parameters."""
    problem = problem or example()
    it = SimpleNamespace(statistic=problem.prepared().statistic, branch=branch)
    it.inequality, it.costs = problem.inequality(1, multiplier), np.full(ROWS, costs)
    it.kinds = CellKinds(it.statistic, it.statistic.geometry)
    it.gram, it.inside = (
        GramBounds(it.kinds, branch).plain()[0],
        np.isin(range(ROWS), branch.dropped),
    )
    it.anchor, it.expansion = (
        AnchorFit(it.kinds, it.inside),
        Expansion(it.gram, it.inside, it.costs),
    )
    vectors = (it.anchor.instrument, it.anchor.regressor, it.anchor.residual)
    it.shifts = [Shift(it.expansion, vector) for vector in vectors]
    it.refit, it.wide = RefitShifts(it.anchor, *it.shifts), None
    if it.statistic.wide_geometry:
        it.wide_kinds = CellKinds(it.statistic, it.statistic.wide_geometry)
        it.wide_gram = GramBounds(it.wide_kinds, branch).plain()[0]
        it.wide = Expansion(it.wide_gram, it.inside, it.costs)
    if problem.errors == "classical":
        it.errors = ClassicalErrors(it.inequality, it.refit, it.wide)
    else:
        it.errors = SandwichErrors(it.inequality, it.refit, it.wide, tuning)
    it.condition = Condition(it.errors, 0.9)
    it.coarse = CoarseBound(it.condition, 1.0)
    return it


def units(*ids):
    return np.array(ids, dtype=int)


def with_ceiling(it, shift=2, claim=None, count=3):
    ceiling = Ceiling(it.shifts[2], 1e-4, 0.0)
    return confined(it.shifts[shift], [(ceiling, Proved(claim or ceiling.relaxation, count))])


def with_fine(it, other=None, claim=None):
    bound = FineBound((other or it).condition, 1.0, EVERYWHERE, 0.0)
    return check_conditions([it.coarse], [(bound, Proved(claim or bound.relaxation, 3))])


def several(change):
    it = chain(example(instruments=2))
    return SandwichErrors(it.inequality, it.refit, change(it), PLAIN)


def in_another_branch():
    it = chain(example(instruments=2), branch=Branch(3, units(1, 2), units(1)))
    gram = GramBounds(it.wide_kinds, Branch(3, units(1, 2), units(2))).plain()[0]
    wide = Expansion(gram, np.arange(ROWS) == 2, it.costs)
    return SandwichErrors(it.inequality, it.refit, wide, PLAIN)


def correlation(problem, ratio=1.0, other=None):
    statistic = (other or problem).prepared().statistic
    return PartialCorrelation(problem.inequality(1, -0.2), statistic, 3, ratio)


def inexact(rounding):
    it = chain()
    it.kinds.rounding = rounding
    return Expansion(it.gram, it.inside, it.costs)


def with_a_copy(it, at):
    """The numbers are right, so only the check of where they come from can refuse them."""
    shifts = list(it.shifts)
    shifts[at] = Shift(it.expansion, shifts[at].vector.copy())
    return RefitShifts(it.anchor, *shifts)


def around_another_anchor(it):
    anchor = AnchorFit(it.kinds, np.arange(ROWS) == 0)
    vectors = (anchor.instrument, anchor.regressor, anchor.residual)
    return RefitShifts(anchor, *(Shift(it.expansion, vector) for vector in vectors))


def vanishing_covariance():
    problem = example()
    estimate = problem.refit(np.zeros((1, ROWS), dtype=bool)).estimate[0]
    return replace(problem, null=estimate - 1e-9).prepared()


FAULTS = {
    "no units": lambda it: chain(branch=Branch(0)),
    "a unit that does not exist": lambda it: chain(branch=Branch(3, units(ROWS))),
    "a negative unit": lambda it: chain(branch=Branch(3, units(-1))),
    "every unit settled": lambda it: GramBounds(it.kinds, Branch(3, np.arange(ROWS))),
    "dropped, not settled": lambda it: chain(branch=Branch(3, units(1), units(2))),
    "dropped twice": lambda it: chain(branch=Branch(3, units(1), units(1, 1))),
    "too many dropped": lambda it: chain(branch=Branch(1, units(1, 2), units(1, 2))),
    "a singular Gram bound": lambda it: chain(branch=Branch(60)),
    "a first stage that may vanish": lambda it: chain(branch=Branch(22)),
    "inexact data": lambda it: inexact(3e-4),
    "a Gram bound that magnifies rounding": lambda it: Expansion(
        it.gram._replace(matrix=1e-7 * np.eye(2)), it.inside, it.costs
    ),
    "a sign that rounding may have set": lambda it: vanishing_covariance(),
    "axes of the wrong shape": lambda it: GramBounds(it.kinds, it.branch).in_metric(np.eye(3)),
    "axes of NaN": lambda it: GramBounds(it.kinds, it.branch).in_metric(np.nan * np.eye(2)),
    "singular axes": lambda it: GramBounds(it.kinds, it.branch).in_metric(np.diag([1, 1e-7])),
    "an anchor of the wrong shape": lambda it: AnchorFit(it.kinds, it.inside[1:]),
    "an anchor of numbers": lambda it: AnchorFit(it.kinds, 1 * it.inside),
    "an anchor of all rows": lambda it: AnchorFit(it.kinds, ~it.inside),
    "an anchor on the instruments": lambda it: AnchorFit(
        chain(example(instruments=2)).wide_kinds, it.inside
    ),
    "another null": lambda it: TStatistic(it.statistic.test, [it.statistic.reduced_form] * 2, True),
    "other controls": lambda it: TStatistic(it.statistic.test, [it.statistic.reduced_form], False),
    "another geometry": lambda it: CellKinds(it.statistic, chain().statistic.geometry),
    "another anchor": lambda it: RefitShifts(AnchorFit(it.kinds, it.inside.copy()), *it.shifts),
    "another instrument": lambda it: RefitShifts(it.anchor, it.shifts[2], *it.shifts[1:]),
    "another regressor": lambda it: RefitShifts(it.anchor, it.shifts[0], *it.shifts[2:] * 2),
    "another residual": lambda it: RefitShifts(it.anchor, *it.shifts[:2], it.shifts[0]),
    "a copy of the instrument": lambda it: with_a_copy(it, 0),
    "a copy of the regressor": lambda it: with_a_copy(it, 1),
    "an expansion around another anchor": around_another_anchor,
    "another expansion": lambda it: RefitShifts(
        it.anchor, *it.shifts[:2], Shift(copy(it.expansion), it.anchor.residual)
    ),
    "another test": lambda it: SandwichErrors(chain().inequality, it.refit, None, PLAIN),
    "classical for a sandwich": lambda it: Condition(
        ClassicalErrors(it.inequality, it.refit, None), 1
    ),
    "a sandwich for classical": lambda it: (
        lambda it: SandwichErrors(it.inequality, it.refit, None, PLAIN)
    )(chain(example("classical"))),
    **{
        f"points {at}": lambda it, at=at: chain(tuning=SandwichTuning(at))
        for at in ([50], [127, -1], [127, 128])
    },
    **{
        f"inflation {by}": lambda it, by=by: chain(
            example("HC3"), tuning=SandwichTuning([127], False, by)
        )
        for by in (0.9, np.nan, np.inf)
    },
    **{
        f"tangent {at}": lambda it, at=at: Condition(it.errors, at)
        for at in (0, -1, np.nan, np.inf)
    },
    **{
        f"share {at}": lambda it, at=at: Condition(chain(multiplier=2).errors, at)
        for at in (-0.1, 1.1, np.nan)
    },
    **{
        f"ratio {at}": lambda it, at=at: Condition(chain(example("classical")).errors, at)
        for at in (0, np.nan, np.inf)
    },
    **{
        f"balance {at}": lambda it, at=at: CoarseBound(it.condition, at)
        for at in (0.09, 11, np.nan)
    },
    "a variance that is negative": lambda it: score_direction(it.anchor, [-1.0]),
    "a falling ceiling": lambda it: Ceiling(it.shifts[0], 1.0, -0.1),
    "a negative ceiling": lambda it: Ceiling(it.shifts[0], -0.1, 1.0),
    "an endless ceiling": lambda it: Ceiling(it.shifts[0], np.inf, 1.0),
    "a ceiling in a branch": lambda it: Ceiling(chain(branch=Branch(3, units(1))).shifts[0], 1, 1),
    "another shift's ceiling": lambda it: with_ceiling(it, shift=0),
    "a ceiling with another proof": lambda it: with_ceiling(it, claim="another"),
    "a ceiling for fewer units": lambda it: with_ceiling(it, count=2),
    "no intervals": lambda it: FineBound(it.condition, 1.0, ~EVERYWHERE, 0.0),
    "intervals of numbers": lambda it: FineBound(it.condition, 1.0, 1 * EVERYWHERE, 0.0),
    "a rate of NaN": lambda it: FineBound(it.condition, 1.0, EVERYWHERE, np.nan),
    "two expansions": lambda it: check_conditions([it.coarse, chain().coarse]),
    "another expansion's fine bound": lambda it: with_fine(it, other=chain()),
    "a fine bound with another proof": lambda it: with_fine(it, claim="another"),
    "no first stage": lambda it: several(lambda it: None),
    "a first stage without instruments": lambda it: several(lambda it: it.expansion),
    "a first stage at other costs": lambda it: several(
        lambda it: Expansion(it.wide_gram, it.inside, 2 * it.costs)
    ),
    "a first stage for fewer units": lambda it: several(
        lambda it: Expansion(GramBounds(it.wide_kinds, Branch(2)).plain()[0], it.inside, it.costs)
    ),
    "a first stage in another branch": lambda it: in_another_branch(),
    "several instruments with HC3": lambda it: chain(example("HC3", 2)),
    "correlation for a sandwich": lambda it: correlation(example()),
    "correlation for IV": lambda it: correlation(example("classical", 1)),
    "correlation of another test": lambda it: correlation(
        example("classical"), other=example("classical")
    ),
    **{
        f"correlation at {at}": lambda it, at=at: correlation(example("classical"), at)
        for at in (0, np.nan, np.inf)
    },
}


@pytest.fixture
def sound():
    return chain()


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_certificate_proves_nothing(sound, fault):
    with pytest.raises(UnprovableError):
        FAULTS[fault](sound)


@pytest.mark.parametrize("problem", [("HC0",), ("HC3",), ("HC0", 1), ("HC0", 2), ("classical", 2)])
def test_a_sound_certificate_proves_its_count(problem):
    it = chain(example(*problem), -0.2)
    proved = check_conditions([it.coarse])
    assert proved.claim is it.inequality and proved.count == 3


@pytest.mark.parametrize("share", [0, 1])
def test_a_lower_bound_on_a_sandwich_takes_any_share_of_the_linear_term(share):
    assert check_conditions([CoarseBound(Condition(chain(multiplier=2).errors, share), 1.0)])


def test_leverages_need_a_regressor_that_cannot_vanish(sound):
    sound.refit.instrument.least_squares = lambda: np.arange(128.0)
    with pytest.raises(UnprovableError):
        Leverages(sound.refit)


def test_the_count_is_that_of_the_worst_interval_under_its_best_bound(sound):
    near, bounds = np.arange(128) < 64, [copy(sound.coarse), copy(sound.coarse)]
    bounds[0].counts, bounds[1].counts = np.where(near, 3, -1), np.where(near, 0, 1)
    assert check_conditions(bounds[:1]) is None
    assert [check_conditions(it).count for it in (bounds[1:], bounds)] == [0, 1]
    for intervals, count, expected in [
        (near, 3, 1),
        (~near, 2, 2),
        (~near, 0, 1),
        (EVERYWHERE, 9, 3),
    ]:
        fine = FineBound(sound.condition, 1.0, intervals, 0.0)
        assert check_conditions(bounds, [(fine, Proved(fine.relaxation, count))]).count == expected


def test_a_branchs_proof_is_for_that_branch_alone():
    it = chain(branch=Branch(4, units(1, 2, 3), units(1, 2)))
    it.coarse.counts[:] = 1
    proved = check_conditions([it.coarse])
    assert proved.claim.branch is it.branch and proved.claim.inequality is it.inequality
    assert (proved.count, it.expansion.distance.count) == (3, 2)


def test_a_ceiling_caps_each_length_of_its_shift(sound):
    shift, lowered = sound.shifts[2], with_ceiling(sound)
    cap = 0.01 + sound.expansion.error * shift.length
    for name in ("radius", "unnested", "whole"):
        assert getattr(lowered, name) == pytest.approx(np.minimum(getattr(shift, name), cap), 1e-12)
    assert shift.whole[-1] > 2 * cap


def test_the_partial_correlation_holds_only_as_far_as_its_corrections():
    lemma = correlation(example("classical"))
    assert [lemma.check([Proved(lemma.parts[0], count)]).count for count in (2, 9)] == [2, 3]


def random_tree(rng, claim, count, settled=(), dropped=()):
    """A tree of true claims about five units, in which a few things go wrong."""
    heavy = [unit for unit in rng.permutation(5)[: rng.integers(3)].tolist() if unit not in settled]
    heavy = heavy * (len(dropped) < count)
    holding = [
        random_tree(rng, claim, count, (*settled, *heavy[: at + 1]), (*dropped, unit))
        for at, unit in enumerate(heavy)
    ]
    fault, settled = rng.integers(24), (*settled, *heavy)
    extra = (*settled, int(rng.integers(5))) if fault in (0, 1) else settled
    branch = Branch(count, units(*extra), units(*(extra[-1:] if fault == 1 else ()), *dropped))
    proved = Proved(InBranch("another" if fault == 2 else claim, branch), count - (fault == 3))
    return Tree(heavy, holding[: -1 if fault == 4 else None], proved)


def covers(tree, claim, chosen):
    inequality, branch = tree.without.claim.inequality, tree.without.claim.branch
    agrees = set(chosen) & set(branch.settled) == set(branch.dropped)
    own = inequality is claim and agrees and len(chosen) <= tree.without.count
    return own or any(covers(subtree, claim, chosen) for subtree in tree.holding)


def test_a_tree_is_accepted_only_if_it_covers_every_set():
    rng, claim, accepted = np.random.default_rng(0), object(), 0
    sets = [chosen for size in range(3) for chosen in combinations(range(5), size)]
    for _ in range(300):
        tree = random_tree(rng, claim, 2)
        try:
            proved = check_tree(claim, 2, tree)
        except UnprovableError:
            continue
        accepted += bool(tree.heavy)
        assert proved.claim is claim and proved.count == 2
        assert all(covers(tree, claim, chosen) for chosen in sets)
    assert accepted > 60
    assert check_tree(claim, 2, Tree([], [], Proved(claim, 2))).count == 2
    with pytest.raises(UnprovableError):
        check_tree(claim, 2, Tree([], [], Proved("another", 2)))
