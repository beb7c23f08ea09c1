"""On real data, the regression bound lies between the goal and the smallest known set."""

import tracemalloc

import numpy as np
import pytest
from support.recipes import MICROCREDIT, case, reference
from support.sign_problems import sign_bound

CASH = [
    f"{variant}/{group}/{period}"
    for variant in ("cash_clean", "cash_log")
    for group in ("poor", "nonpoor")
    for period in (8, 9, 10)
]
CASES = [*CASH, "cash/nonpoor/10", "nightlights", "voting_rights"]
CASES += [f"microcredit/{country}" for country in MICROCREDIT]


def arrays(name):
    study = case(name)
    model = study.fit().model
    return model.exog, model.endog, np.array(model.exog_names) == study.param


@pytest.mark.parametrize("name", CASES)
def test_the_bound_reaches_the_goal_and_no_known_set_is_smaller(shared, name):
    known = reference("best_known").set_index("case").loc[name]
    floor = known[["peer_lower_bound", "goal_lower_bound"]].astype(float).fillna(2).max()
    # The limit leaves room to overshoot, so that the upper check can fail.
    assert floor <= sign_bound(*arrays(name), limit=int(known["sign"]) + 5) <= known["sign"]


def test_certifying_takes_a_few_copies_of_the_design(shared):
    design, outcome, contrast = arrays("cash_log/nonpoor/10")
    sign_bound(design, outcome, contrast, limit=30)  # so that imports are not counted
    tracemalloc.start()
    sign_bound(design, outcome, contrast, limit=30)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12 * design.nbytes
