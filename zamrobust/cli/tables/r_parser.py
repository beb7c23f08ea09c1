"""Parses an .rds file with the package rdata, as a stream and past vectors of raw bytes."""

import struct
from pathlib import Path
from typing import Any

from rdata.parser import DEFAULT_ALTREP_MAP, RObjectType, parse_file
from rdata.parser._xdr import ParserXDR

from zamrobust.cli.tables.decoding import opened

_RAW, _CHAR = RObjectType.RAW.value, RObjectType.CHAR.value


class _Parser(ParserXDR):
    """rdata stops at a raw vector. It is stored as a single string is, so it is passed as one."""

    def __init__(self, file: Any) -> None:
        super().__init__(
            memoryview(b""), expand_altrep=True, altrep_constructor_dict=DEFAULT_ALTREP_MAP
        )
        self.file, self._at_type = file, False

    def parse_R_object(self, *args: Any, **options: Any) -> Any:
        self._at_type = options.get("info_int") is None
        return super().parse_R_object(*args, **options)

    def parse_int(self) -> int:
        (number,) = struct.unpack(">i", self.file.read(4))
        is_raw, self._at_type = self._at_type and number & 0xFF == _RAW, False
        return int(number - _RAW + _CHAR if is_raw else number)


def parse_rds(path: Path) -> Any:
    with opened(path) as stream:
        if stream.read(2) != b"X\n":  # R writes its other formats only if asked to.
            return parse_file(path, extension=".rds")
        parser = _Parser(stream)
        parsed = parser.parse_all()
        parser.check_complete()
        return parsed
