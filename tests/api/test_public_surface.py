"""Tab completion shows just what the API reference lists."""

import pickle
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import zamrobust as zr

REFERENCE = (Path(__file__).resolve().parents[2] / "docs" / "api.md").read_text("utf-8")


def listed(name):
    options = re.search(rf"^::: \S+\.{name}\n((?:    .*\n)*)", REFERENCE, re.M)[1]
    return set(re.findall(r"\w+", re.search(r"members: \[(.*?)\]", options, re.S)[1]))


def shown(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def said_to_be_shared(names):
    """The names that the reference gives in its sentence on these classes."""
    return set(
        re.findall(r"`([a-z_]+)`", re.search(rf"{names} also have .*?\n\n", REFERENCE, re.S)[0])
    )


@pytest.fixture(scope="module")
def fit():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 3)), columns=["x", "y", "z"])
    return zr.ols("y ~ x + z", data.assign(g=data.index % 8))


def test_each_object_shows_what_the_reference_lists(fit):
    table = fit.audit(["x", "z"], method="amip")
    audit, common = table["x"], table.common_set("sign")
    formats = said_to_be_shared("`CommonSet`")
    of_a_set = listed("Finding") - {
        "target",
        "lower_bound",
        "exact",
        "proof",
        "could_narrow",
        "amip",
    }
    # Each object, with what it is said to have from elsewhere.
    cases = [
        (fit, shown(fit.results)),
        (audit, listed("AuditResult")),
        (audit.result, set()),
        (table, formats | shown(Mapping)),
        (common, formats | listed("CommonFinding")),
        (common.finding, set()),
        (audit["sign"], set()),
        (audit["sign"].amip, of_a_set),
        (fit.audit(zr.joint(["x", "z"]), method="amip").test, set()),
        (fit.group_table("x", "g"), shown(pd.DataFrame(fit.group_table("x", "g")))),
        (audit.influence, set()),
        (audit.influence.amis(0.1), set()),
        (audit.influence.fragility(0.1), set()),
        (audit.summary(), shown(str)),
        (zr.report.Table.from_frame(audit.to_frame()), set()),
    ]
    for thing, inherited in cases:
        assert shown(thing) == listed(type(thing).__name__) | inherited, type(thing)


def test_the_manual_mentions_every_name_of_the_package():
    errors = (Path(__file__).resolve().parents[2] / "docs" / "limits.md").read_text("utf-8")
    assert {name for name in dir(zr) if not re.search(rf"\b{name}\b", REFERENCE + errors)} == set()
    assert all(f"::: zamrobust.report.{name}\n" in REFERENCE for name in zr.report.__all__)


@pytest.mark.parametrize("name", ["question", "origin", "known_singles", "concentrations"])
def test_an_audits_workings_are_private(fit, name):
    assert not hasattr(fit.audit("x", method="amip"), name)


def test_a_pickled_table_prints_the_same(fit):
    table = fit.audit(["x", "z"], method="amip")
    assert str(pickle.loads(pickle.dumps(table))) == str(table)


def test_a_table_of_fits_says_where_to_go(fit):
    with pytest.raises(zr.InputError, match="audit_many"):
        zr.AuditTable({"A": fit})
