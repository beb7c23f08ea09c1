"""The steps of a proof that take their contents on trust are made by checkers alone."""

import ast
from pathlib import Path

import pytest

from zamrobust.bounds import find

TRUSTING = {
    "convex": {"Holds", "Threshold", "RefitScales", "Excluded", "Feasible", "ShiftFrame"}
    | {"threshold", "not_passed", "beyond"},
    "sign": {"Geometry", "PartialCovariance", "Explained", "Relaxation", "Conjunction"}
    | {"RayBounds", "SphereBound"},
}


@pytest.mark.parametrize("family", TRUSTING)
def test_no_finder_states_a_conclusion(family):
    called = {
        ast.unparse(node.func).split(".")[-1]
        for path in (Path(find.__file__).parent / family).glob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Call)
    }
    assert "require" in called
    assert not called & TRUSTING[family]
