"""Reads a JSON document, or one document to a line, as a series of records."""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson
import polars as pl

from mhrisk.errors import InputError
from mhrisk.reading.cells import cell_text
from mhrisk.reading.delimited import open_text
from mhrisk.reading.files import readable

Json = dict[str, Any]
_STARTS_AS_JSON = re.compile(r'\s*(\[\s*[{\]]|\{\s*["}])')
# Nightscout's third API, and scripts that save several collections together, wrap the list.
_WRAPPERS = ("result", "entries", "data")


@dataclass(frozen=True)
class Record:
    content: Json
    place: int
    is_line: bool


def is_json(path: Path, encoding: str | None) -> bool:
    with readable(path), open_text(path, encoding) as file:
        return bool(_STARTS_AS_JSON.match(file.read(4096)))


def json_records(path: Path, encoding: str | None) -> Iterator[Record]:
    """A file of lines is never held whole, since a bulk export can be larger than memory."""
    with readable(path), open_text(path, encoding) as file:
        lines = ((number, line) for number, line in enumerate(file, 1) if line.strip())
        top = list(itertools.islice(lines, 2))
        if len(top) == 2 and top[0][1].rstrip().endswith(("}", "]")) and top[1][1].lstrip().startswith(("{", "[")):
            for number, line in itertools.chain(top, lines):
                yield from (Record(content, number, True) for content in _objects(_parsed(line, path, number)))
        else:
            file.seek(0)
            contents = _objects(_parsed(file.read(), path, 1))
            yield from (Record(content, number, False) for number, content in enumerate(contents, 1))


def _parsed(text: str, path: Path, first_line: int) -> object:
    try:
        return orjson.loads(text.rstrip())
    except orjson.JSONDecodeError as error:
        raise InputError(f"{path} line {first_line + error.lineno - 1} is not valid JSON: {error.msg}") from None


def _objects(document: object) -> list[Json]:
    if isinstance(document, dict) and "resourceType" not in document:
        document = next((document[key] for key in _WRAPPERS if isinstance(document.get(key), list)), document)
    return [item if isinstance(item, dict) else {} for item in (document if isinstance(document, list) else [document])]


def objects_at(node: object, *keys: str) -> list[Json]:
    """The objects at the end of a path, through any lists on the way."""
    return [value for value in _values_at(node, keys) if isinstance(value, dict)]


def text_at(node: object, *keys: str) -> str:
    """The first text or number at the end of a path, or "". JSON of the wrong shape has nothing there."""
    texts = (cell_text(value) for value in _values_at(node, keys) if not isinstance(value, dict))
    return next(filter(None, texts), "")


def _values_at(node: object, keys: tuple[str, ...]) -> Iterator[object]:
    if isinstance(node, list):
        for item in node:
            yield from _values_at(item, keys)
    elif not keys:
        yield node
    elif isinstance(node, dict) and keys[0] in node:
        yield from _values_at(node[keys[0]], keys[1:])


def text_column(values: Iterable[object]) -> pl.Series:
    # A dump from MongoDB wraps its numbers and dates, as in {"$numberLong": "1700000000000"}.
    def bare(value: object) -> object:
        return bare(next(iter(value.values()))) if isinstance(value, dict) and len(value) == 1 else value

    return pl.Series([cell_text(bare(value)) or None for value in values], dtype=pl.String)
