"""Runs of a file's rows that can be read on their own, so that several machines can share one large file."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

# About what a row takes as text. Work is measured in bytes of text, whatever the format.
_ROW_BYTES = 40
_PACKED = {".gz": 5, ".xlsx": 5}


@dataclass(frozen=True)
class Span:
    """Bytes of text, or row groups of Parquet. With no `stop` it is the whole file."""

    size: int
    start: int = 0
    stop: int | None = None
    first_line: int = 1


def whole_file(path: Path, _: int = 0) -> Iterator[Span]:
    yield Span(path.stat().st_size * _PACKED.get(path.suffix.lower(), 1))


def text_spans(path: Path, size: int) -> Iterator[Span]:
    """Each ends at the end of a line that is not inside quotes."""
    start, line = 0, 1
    with path.open("rb") as file:
        while block := file.read(size) + file.readline():
            parts, quotes = [block], block.count(b'"')
            while quotes % 2 and (more := file.readline()):
                parts.append(more)
                quotes += more.count(b'"')
            yield Span(file.tell() - start, start, file.tell(), line)
            start = file.tell()
            for part in parts:
                line += part.count(b"\n") + (part.count(b"\r") - part.count(b"\r\n") if b"\r" in part else 0)


def parquet_spans(path: Path, _: int) -> Iterator[Span]:
    from pyarrow.parquet import read_metadata

    metadata, line = read_metadata(path), 1
    for group in range(metadata.num_row_groups):
        rows = metadata.row_group(group).num_rows
        yield Span(rows * _ROW_BYTES, group, group + 1, line)
        line += rows
