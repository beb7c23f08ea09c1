"""What every pyfixest adapter reads of a fit, and how it repeats the fit on other rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from zamrobust.arrays import Bools, Floats
from zamrobust.errors import ReproductionError, UnsupportedModelError
from zamrobust.hosts.base import Host
from zamrobust.models.groups.grouping import Grouping


def require_auditable(results: Any, vcov_types: Sequence[str]) -> None:
    if not hasattr(results, "_data"):
        raise UnsupportedModelError(
            "These results were stripped of their data by lean=True or store_data=False. Fit the "
            "model again without those options."
        )
    if results._weights_name is not None and results._weights_type == "fweights":
        raise UnsupportedModelError(
            "pyfixest's frequency weights are not supported: one row stands for several "
            "observations. Repeat the rows, as in df.loc[df.index.repeat(df.w)], and fit those."
        )
    if not results._coefnames:
        raise UnsupportedModelError("The model has no coefficients to audit, only effects.")
    if results._vcov_type_detail not in vcov_types:
        raise UnsupportedModelError(
            f"pyfixest's {results._vcov_type_detail!r} covariance is not supported for "
            f"{results._method}: zamrobust cannot reproduce it. Choose one of "
            f"{', '.join(vcov_types)}."
        )


def require_same_factors(host: Host, ours: Any, theirs: Any) -> None:
    """Compare the corrections directly: in a large sample, a miscount barely moves the errors."""
    if not np.allclose(ours, np.abs(np.ravel(theirs)), rtol=1e-10, atol=0):
        finding = "pyfixest's small-sample correction cannot be reproduced."
        if host.model.fill_value() is not None:
            raise host.refusal(finding)
        raise ReproductionError(
            f"{finding} A regressor may be collinear with the others or with the effects."
        )


def _is_plain(name: str, frame: pd.DataFrame) -> bool:
    return name.isidentifier() and name in frame.columns and frame[name].dtype.kind in "biuf"


def design_columns(weighed: Floats, roots: Floats, names: list[str], frame: pd.DataFrame) -> Floats:
    """The design, raw where the frame has it, so that proofs can recognise a treatment.

    A demeaned column serves as well otherwise: it differs from the raw one by fixed effects.
    """
    columns = np.empty((len(frame), len(names)), order="F")
    for at, name in enumerate(names):
        if _is_plain(name, frame):
            columns[:, at] = frame[name].to_numpy(float)
        else:
            columns[:, at] = weighed[:, at] / roots
    return columns


def clusters_of(results: Any) -> tuple[Grouping, ...]:
    names = results._clustervar if results._vcov_type_detail.startswith("CRV") else ()
    return tuple(Grouping(results._cluster_df[name], name) for name in names)


def in_fixed_order(results: Any, factors: Sequence[Grouping]) -> list[Grouping]:
    """The effects by name. pyfixest's order changes between runs, and would break ties in ours."""
    return [factors[at] for at in np.argsort(list(results._k_fe.index))] if factors else []


def fit_options(results: Any, clusters: tuple[Grouping, ...]) -> dict[str, Any]:
    """The arguments that all estimators take. A later call of `vcov` would change the results."""
    vcov = results._vcov_type_detail
    options = {
        "vcov": {vcov: "+".join(cluster.name for cluster in clusters)} if clusters else vcov,
        "ssc": dict(results._ssc_dict),
        "fixef_rm": "singleton" if results._drop_singletons else "none",
        "drop_intercept": "Intercept" not in results._coefnames,
    }
    for name in ("collin_tol", "solver", "demeaner"):
        if hasattr(results, f"_{name}"):
            options[name] = getattr(results, f"_{name}")
    return options


def written_out(
    frame: pd.DataFrame,
    keep: Bools,
    names: list[str],
    columns: Floats,
    clusters: tuple[Grouping, ...],
) -> tuple[pd.DataFrame, list[str]]:
    """The kept rows with the design's own columns, and the term that stands for each of `names`.

    Terms such as `center(x)` thus keep their values.
    """
    frame, terms, added = frame[keep].reset_index(drop=True), [], {}
    for at, name in enumerate(names):
        plain = name == "Intercept" or _is_plain(name, frame)
        terms.append(name if plain else f"zamrobust_column_{at}")
        if not plain:
            added[terms[-1]] = columns[keep, at]
    for cluster in clusters:
        added[cluster.name] = cluster.labels.take(cluster.codes[keep])
    others = frame.drop(columns=list(added), errors="ignore")
    return pd.concat([others, pd.DataFrame(added)], axis=1), terms


def restore_names(results: Any, terms: list[str], names: list[str]) -> None:
    """Gives a refit of `written_out`'s terms the user's names. The last is the outcome's."""
    original = dict(zip(terms, names, strict=True))
    results._coefnames = [original[term] for term in results._coefnames]
    results._depvar = names[-1]
    if results._is_iv:
        results._coefnames_z = [original[term] for term in results._coefnames_z]
