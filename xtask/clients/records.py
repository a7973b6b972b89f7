"""Records as lines of text. `conformance::drivers` defines them."""

import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

NULL = "NULL"


class Record(NamedTuple):
    time: int | None
    key: bytes | None
    value: bytes | None
    headers: Any


def records_from_stdin() -> Iterator[Record]:
    for line in iter(sys.stdin.readline, ".\n"):
        time, key, value, headers = line.removesuffix("\n").split("\t")
        pairs = (header.split("=", 1) for header in headers.split(",") if header)
        yield Record(
            int(time) if time else None,
            None if key == NULL else key.encode(),
            None if value == NULL else value.encode(),
            [(name, text.encode()) for name, text in pairs],
        )


def line_of(offset: int | None, append_time: bool, record: Record) -> str:
    kind = "LogAppendTime" if append_time else "CreateTime"
    key = NULL if record.key is None else record.key.decode()
    value = NULL if record.value is None else record.value.decode()
    headers = ",".join(f"{name}={text.decode()}" for name, text in record.headers or ())
    return f"{offset}\t{kind}\t{record.time}\t{key}\t{value}\t{headers}"
