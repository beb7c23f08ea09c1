"""Reads a data frame that R saved. Only the columns needed are interpreted."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from zamrobust._util.extras import require
from zamrobust.cli.tables.conversions import as_dates, whole_codes, with_value_labels
from zamrobust.cli.tables.needed_columns import Needs
from zamrobust.errors import InputError

_KNOWN_CLASSES = {
    *("numeric", "double", "integer", "integer64", "logical", "character", "factor", "ordered"),
    *("Date", "IDate", "POSIXct", "POSIXt", "difftime", "hms", "ITime", "yearmon", "yearqtr"),
    *("labelled", "labelled_spss", "haven_labelled", "haven_labelled_spss", "vctrs_vctr"),
    *("AsIs", "ts", "units", "glue", "table", "matrix", "array", "pseries", "avector"),
}
"""Any other class may give the stored numbers a meaning that is unknown here."""
_MISSING_INTEGER64 = np.iinfo(np.int64).min


class _RObject:
    """One node of the file. Its values and attributes are converted only when asked for."""

    def __init__(self, node: Any, converter: Any) -> None:
        self.node, self._converter = node, converter
        self._attributes, pair = {}, node.attributes
        while pair is not None and pair.tag is not None:
            self._attributes[converter.convert(pair.tag)], pair = pair.value
        self.classes = list(self.attribute("class", []))

    def values(self) -> Any:
        return self._converter.convert(replace(self.node, attributes=None))

    def attribute(self, name: str, default: Any = None) -> Any:
        found = self.attribute_object(name)
        return default if found is None else found.values()

    def attribute_object(self, name: str) -> "_RObject | None":
        node = self._attributes.get(name)
        return None if node is None else _RObject(node, self._converter)


def _factor(name: str, column: _RObject) -> pd.Series:
    is_ordered = "ordered" in column.classes
    usual = "contr.poly" if is_ordered else "contr.treatment"
    if list(column.attribute("contrasts", [usual])) != [usual]:
        raise InputError(
            f"The factor {name!r} has contrasts of its own, which are not read. Remove them in R "
            f"with contrasts(df${name}) <- NULL, and ask for them in the formula: C({name}, Sum)."
        )
    # addNA() makes the missing values a level like any other.
    levels = ["<NA>" if level is None else str(level) for level in column.attribute("levels")]
    codes = np.ma.filled(column.values(), 0) - 1
    return pd.Series(pd.Categorical.from_codes(codes, levels, is_ordered))


def _plain(column: _RObject) -> pd.Series:
    values = column.values()
    if "integer64" in column.classes:
        # The package bit64 keeps its integers in the bits of doubles.
        values = np.ma.masked_equal(values.view(np.int64), _MISSING_INTEGER64)
    if values.dtype.kind not in "bi":
        return pd.Series(values)
    whole = pd.Series(
        np.ma.getdata(values), dtype="Int64" if values.dtype.kind == "i" else "boolean"
    )
    return whole.mask(np.ma.getmaskarray(values))


def _without_declared_missing(values: pd.Series, column: _RObject) -> pd.Series:
    """The package haven keeps SPSS's missing values, such as -99, among the numbers."""
    declared = values.isin(list(column.attribute("na_values", [])))
    if (limits := column.attribute("na_range")) is not None:
        declared |= values.between(*limits).fillna(False)
    return values.mask(declared)


def _series(name: str, column: _RObject, needs: Needs) -> pd.Series:
    is_vector = column.node.info.type.name in ("LGL", "INT", "REAL", "STR")
    # scale() leaves a matrix of one column.
    if not is_vector or np.prod(column.attribute("dim", [])[1:]) != 1:
        raise InputError(f"Column {name!r} does not hold one number or word for each row.")
    if unknown := [it for it in column.classes if it not in _KNOWN_CLASSES]:
        raise InputError(
            f"Column {name!r} has the R class {str(unknown[0])!r}, which is not read. Save it as "
            "plain numbers or as a factor."
        )
    if "factor" in column.classes:
        return _factor(name, column)
    values = _without_declared_missing(_plain(column), column)
    if "Date" in column.classes:
        return as_dates(name, values.astype(float), needs)
    return values


def _value_labels(column: _RObject) -> dict[Any, str]:
    labels = column.attribute_object("labels")
    if labels is None:
        return {}
    names = map(str, labels.attribute("names", []))
    return dict(zip(list(labels.values()), names, strict=False))


class RFile:
    def __init__(self, path: Path) -> None:
        rdata = require("rdata", "files")
        from zamrobust.cli.tables.r_parser import parse_rds

        parsed = parse_rds(path)
        self._converter = rdata.conversion.SimpleConverter(
            {}, default_encoding=parsed.extra.encoding or "utf-8"
        )
        frame = _RObject(parsed.object, self._converter)
        if "data.frame" not in frame.classes:
            raise InputError(f"{path} holds no data frame. Save one with saveRDS().")
        self.names, self._nodes = list(map(str, frame.attribute("names"))), frame.node.value

    def read(self, columns: dict[str, int], needs: Needs) -> pd.DataFrame:
        stored = {name: _RObject(self._nodes[at], self._converter) for name, at in columns.items()}
        table = pd.DataFrame({name: _series(name, it, needs) for name, it in stored.items()})
        table = whole_codes(table, needs)
        table.attrs["contrasts"] = {
            name: "Poly" for name in stored if "ordered" in stored[name].classes
        }
        return with_value_labels(table, {name: _value_labels(it) for name, it in stored.items()})
