"""Opens a file with a progress bar, and turns text, perhaps compressed, into lines of UTF-8."""

import bz2
import codecs
import gzip
import io
import lzma
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

import charset_normalizer

from zamrobust._util.progress import progress
from zamrobust.cli.console import note
from zamrobust.errors import InputError

# What spreadsheets save in Western languages. Other code pages cannot be told from cp1252.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_BLOCK = 1 << 20


def byte_progress(what: str, size: int) -> Any:
    bar = progress(what, size, "bytes")
    bar.unit_scale = True
    return bar


class _CountedFile(io.FileIO):
    bar: Any

    def readinto(self, buffer: Any, /) -> int | None:
        size = super().readinto(buffer)
        self.bar.update(size)
        return size


def _unzip(file: IO[bytes]) -> IO[bytes]:
    archive = ZipFile(file)
    names = [name for name in archive.namelist() if not name.startswith("__MACOSX")]
    if len(names) != 1:
        raise ValueError(f"it holds {len(names)} files, not one")
    return archive.open(names[0])


_UNPACK: dict[bytes, Any] = {
    b"\x1f\x8b\x08": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7z": lzma.open,
    b"PK\x03": _unzip,
}


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """The file, unpacked if it is compressed. A bar shows how much of it has been read."""
    with _CountedFile(path) as raw, byte_progress("Reading", path.stat().st_size) as raw.bar:
        file = io.BufferedReader(raw, _BLOCK)
        unpack = _UNPACK.get(file.peek(3)[:3])
        yield io.BufferedReader(unpack(file)) if unpack else file


def _encoding(path: Path, lines: bytes) -> str:
    """The first of the usual encodings in which these lines are valid."""
    # In UTF-16 a line end has a second byte.
    readings = charset_normalizer.from_bytes(
        lines + b"\0" * (len(lines) % 2),
        cp_isolation=_ENCODINGS,
        threshold=float("inf"),
        preemptive_behaviour=False,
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


def read_text(path: Path, encoding: str | None) -> bytearray:
    """The file as UTF-8, with plain line ends and no byte-order mark.

    The first block of lines that is not ASCII shows the encoding.
    """
    data = bytearray()
    with opened(path) as file:
        while block := file.read(_BLOCK) + file.readline():
            if encoding is None and not block.isascii():
                encoding = _encoding(path, block)
            data += block
    if encoding not in (None, "utf_8"):
        data = bytearray(data.decode(encoding), "utf-8")
    if data.startswith(codecs.BOM_UTF8):
        del data[:3]
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n")
    return data.replace(b"\r", b"\n") if b"\r" in data else data
