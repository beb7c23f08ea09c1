"""Turns a text file, perhaps compressed, into lines of UTF-8."""

import bz2
import codecs
import gzip
import io
import lzma
from collections.abc import Callable
from pathlib import Path
from zipfile import ZipFile

import charset_normalizer

from zamrobust.cli.console import note
from zamrobust.errors import InputError

# What spreadsheets save in Western languages. Other code pages cannot be told from cp1252.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def _unzip(data: bytes) -> bytes:
    with ZipFile(io.BytesIO(data)) as archive:
        names = [name for name in archive.namelist() if not name.startswith("__MACOSX")]
        if len(names) != 1:
            raise ValueError(f"it holds {len(names)} files, not one")
        return archive.read(names[0])


UNPACK: dict[str, Callable[[bytes], bytes]] = {
    ".gz": gzip.decompress,
    ".bz2": bz2.decompress,
    ".xz": lzma.decompress,
    ".zip": _unzip,
}


def _encoding(path: Path, data: bytes) -> str:
    """The first of the usual encodings in which all the bytes are valid."""
    readings = charset_normalizer.from_bytes(
        data, cp_isolation=_ENCODINGS, threshold=float("inf"), preemptive_behaviour=False
    )
    valid = [name for reading in readings for name in reading.could_be_from_charset]
    if not valid:
        raise InputError(
            f"{path} is not UTF-8, UTF-16 or cp1252 text. Name its encoding, as in "
            "--encoding cp932."
        )
    encoding = min(valid, key=_ENCODINGS.index)
    if encoding == "cp1252":
        note(f"read {path} as cp1252. If its labels look wrong, use --encoding")
    return encoding


def read_text(path: Path, encoding: str | None) -> bytes:
    """The file as UTF-8, with plain line ends and no byte-order mark."""
    data = UNPACK.get(path.suffix.lower(), bytes)(path.read_bytes())
    encoding = encoding or _encoding(path, data)
    if encoding != "utf_8":
        data = data.decode(encoding).encode()
    data = data.removeprefix(codecs.BOM_UTF8)
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data
