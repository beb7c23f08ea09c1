"""Reads columns whose cells name things: categories, groups and rows."""

from unicodedata import normalize

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from zamrobust.cli.tables.conversions import to_series
from zamrobust.cli.tables.number_notation import all_match
from zamrobust.errors import InputError


def are_plain_integers(texts: pa.ChunkedArray, numbers: pa.ChunkedArray) -> bool:
    return pa.types.is_integer(numbers.type) and pc.cast(numbers, pa.string()).equals(texts)


def same_number(texts: pa.ChunkedArray, numbers: pa.ChunkedArray) -> list[str]:
    """Two codes that are one number, such as 010 and 10, if any. 1 and 1.0 are one code."""
    if are_plain_integers(texts, numbers) or len(pc.unique(texts)) == len(pc.unique(numbers)):
        return []
    pairs = pd.DataFrame({"text": to_series(texts), "number": to_series(numbers)})
    pairs = pairs.dropna().drop_duplicates("text")
    pairs = pairs[~pairs["text"].str.replace(r"[.,]0*$", "", regex=True).duplicated()]
    clashes = pairs[pairs["number"].duplicated(keep=False)]
    return list(clashes.sort_values("number", kind="stable")["text"][:2])


def as_codes(texts: pa.ChunkedArray, numbers: pa.ChunkedArray, shown: bool) -> pd.Series:
    """Codes as numbers if that loses nothing, or else the text, in the order of the numbers.

    Codes that are `shown` to the user also keep a final zero, as in 1.10.
    """
    if are_plain_integers(texts, numbers):
        return to_series(numbers)
    lossy = r"^[-+]?0\d|\d{16}.*[.,]|^\d{19}" + (r"|^\+|[.,]\d*[1-9]0+$|[eE]\d" if shown else "")
    whole = (
        pa.types.is_integer(numbers.type) or pc.all(pc.equal(pc.floor(numbers), numbers)).as_py()
    )
    is_lossy = pc.any(pc.match_substring_regex(texts, lossy)).as_py()
    if not is_lossy and not same_number(texts, numbers):
        exact = whole and (pc.max(pc.abs(numbers)).as_py() or 0) < 2**53
        return to_series(pc.cast(numbers, pa.int64()) if exact else numbers)
    if whole and all_match(texts, r"^\d+(\.0*)?$"):
        texts = pc.replace_substring_regex(texts, r"\.0*$", "")
    table = pa.table({"number": numbers, "text": texts}).drop_null()
    levels = pc.unique(table.sort_by([("number", "ascending"), ("text", "ascending")])["text"])
    codes = pc.index_in(texts, levels).fill_null(-1).to_numpy()
    return pd.Series(pd.Categorical.from_codes(codes, levels.to_pandas()))


def as_labels(name: str, texts: pa.ChunkedArray) -> pd.Series:
    """Refuses `North` beside `north`, which would silently be two categories or clusters."""
    distinct = pc.unique(texts).drop_null()
    keys = pc.ascii_lower(distinct)
    if not pc.all(pc.string_is_ascii(distinct), min_count=0).as_py():
        composed = [normalize("NFC", text) for text in distinct.to_pylist()]
        texts = pa.chunked_array([composed]).take(pc.index_in(texts, distinct))
        distinct = pc.unique(pa.array(composed))
        keys = pa.array([normalize("NFKC", text).casefold() for text in distinct.to_pylist()])
    keys = pc.replace_substring_regex(keys, r"[\x00-\x20]+|\.$", "").to_pandas()
    if keys.duplicated().any():
        clash = distinct.filter(pa.array(keys == keys[keys.duplicated()].iloc[0]))[:2]
        both = " and ".join(
            f"{text.as_py()!r} (row {pc.index(texts, text).as_py() + 1:,})" for text in clash
        )
        raise InputError(
            f"Column {name!r} holds both {both}. If they are one value, spell them alike. If they "
            "are two, use --exact-text."
        )
    return to_series(texts)
