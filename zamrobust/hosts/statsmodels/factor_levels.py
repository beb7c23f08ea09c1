"""Each row's level in a formula's factors, to tell which levels a drop would empty."""

from typing import Any

import numpy as np
import pandas as pd
import patsy
import patsy.builtins

from zamrobust.arrays import Floats
from zamrobust.formula.learnt_factors import LearntFactor
from zamrobust.formula.terms import categories_of
from zamrobust.hosts.statsmodels.factor_coding import PINNED, Coding
from zamrobust.models.groups.grouping import Grouping
from zamrobust.sample import Sample


def _box(data: Any, contrasts: Any = None, *, levels: Any = None, **_: Any) -> Any:
    return patsy.builtins.C(data, levels=levels)


def _evaluate(spec: Any, name: str, frame: pd.DataFrame | None) -> Any:
    """A factor's `data`, `contrast` and `levels`. None if the frame no longer gives them."""
    if frame is None:
        return None
    try:
        if isinstance(spec, patsy.DesignInfo):
            (info,) = (it for key, it in spec.factor_infos.items() if key.name() == name)
            value = info.factor.eval(info.state, frame)
        elif name in frame:
            value = frame[name]
        else:
            from formulaic.transforms import TRANSFORMS
            from formulaic.utils.layered_mapping import LayeredMapping
            from formulaic.utils.stateful_transforms import stateful_eval

            data = LayeredMapping(dict(frame.items()), name="data")
            scope = LayeredMapping({"C": _box}, data, TRANSFORMS, {"pd": pd})
            value = stateful_eval(name, scope, None, dict(spec.transform_state), spec)
        box = patsy.builtins.C(value)
        box.data = pd.Series(box.data)
    except Exception:  # The formula is the user's code, and may raise anything.
        return None
    return box


def _is_declared(spec: Any, name: str, box: Any, frame: Any) -> bool:
    """Whether the levels are given, by `levels=` or a categorical type, and not found in rows."""
    if box is None:
        return "levels" in name
    if box.levels is not None or box.data.dtype != "category":
        return box.levels is not None
    # `C(firm.astype("category"))` finds its categories anew on each run.
    few = _evaluate(spec, name, frame.iloc[:1])
    return few is None or len(few.data.astype("category").cat.categories) > 1


def _always_both(levels: Any) -> bool:
    """patsy gives a Boolean factor both levels, whichever occur."""
    return all(isinstance(level, bool | np.bool_) for level in levels)


def read_levels(
    spec: Any, regressors: Floats, sample: Sample
) -> tuple[Coding, tuple[Grouping, ...], tuple[str, ...]]:
    """How the factors are coded, and which level each row has.

    Returns the coding, a grouping by level for each factor that can lose levels, and the names of
    the factors whose levels cannot be read.
    `sample.source` must be the frame that the formula was run on.
    """
    frame, categories = sample.source, categories_of(spec)
    is_patsy = isinstance(spec, patsy.DesignInfo)
    boxes = {name: _evaluate(spec, name, frame) for name in categories}
    coding = Coding.of(spec, {name: box.contrast for name, box in boxes.items() if box})
    if coding.names != list(spec.column_names):
        return Coding.plain(list(spec.column_names)), (), tuple(categories)
    main_effects = {piece.factor: (piece, span) for piece, span in coding.main_effects()}
    factors, unreadable = [], []
    own = (
        {it.name(): it for it in spec.factor_infos if isinstance(it, LearntFactor)}
        if is_patsy
        else {}
    )
    # As in R, these have only the levels of the fitted rows.
    as_in_r = {name for name, factor in own.items() if factor.unused is not None}
    for name, box in boxes.items():
        levels = categories[name]
        if name in own:
            if not own[name].can_lose_levels:
                continue
        elif (is_patsy and _always_both(levels)) or _is_declared(spec, name, box, frame):
            continue
        codes, pinned = np.array([-1]), np.zeros(len(levels), dtype=bool)
        if box and frame is not None and len(box.data) == len(frame):
            found, values = pd.factorize(box.data)
            places = pd.Index(list(levels), dtype=object).get_indexer(values.astype(object))
            codes = np.append(places, -1)[found]
            if sample.source_rows is not None:
                # Only formulaic leaves out incomplete rows before it looks for the levels.
                outside, codes = np.delete(codes, sample.source_rows), codes[sample.source_rows]
                kept = (is_patsy or box.data.dtype == "category") and name not in as_in_r
                pinned[outside[outside >= 0]] = kept
        if name in main_effects:
            piece, span = main_effects[name]
            codes = piece.places(regressors[:, span])
        if codes.min() < 0:
            unreadable.append(name)
        elif not pinned[codes].all():
            factors.append(Grouping(np.where(pinned[codes], PINNED, codes), name))
    return coding, tuple(factors), tuple(unreadable)
