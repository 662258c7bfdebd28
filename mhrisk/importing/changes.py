"""Changes a study's files together, or not at all."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import polars as pl

from mhrisk.atomic import atomic_file
from mhrisk.errors import InputError
from mhrisk.names import FORMULA_STARTS

Changes = dict[Path, bytes]


def escaped(text: str) -> str:
    """A spreadsheet would run text that starts like a formula. The readers take the apostrophe off again."""
    return f"'{text}" if text.startswith(FORMULA_STARTS) else text


def with_escapes(table: pl.DataFrame) -> pl.DataFrame:
    starts = "".join(f"\\{start}" for start in FORMULA_STARTS)
    return table.with_columns(pl.col(pl.String).str.replace(f"^([{starts}])", "'$1"))


def encoded(text: str, encoding: str | None, path: Path) -> bytes:
    try:
        return text.encode(encoding or "utf-8")
    except UnicodeError:
        raise InputError(
            f"{path}: the new rows cannot be written in the study's encoding, {encoding}; convert the study to UTF-8"
        ) from None


@contextmanager
def _new_folders(folders: Iterable[Path]) -> Iterator[None]:
    """Removes again, where the block fails, the folders that were not there before."""
    missing = {folder for wanted in folders for folder in (wanted, *wanted.parents) if not folder.exists()}
    try:
        for folder in sorted(missing):
            folder.mkdir(exist_ok=True)
        yield
    except BaseException:
        for folder in sorted(missing, reverse=True):
            with suppress(OSError):
                folder.rmdir()
        raise


@contextmanager
def sole_writer(study: Path) -> Iterator[None]:
    """Creates the study if needed. Imports that run side by side take turns, or one would lose the other's rows."""
    if study.exists() and not study.is_dir():
        raise InputError(f"--into {study}: it is a file; a study is a folder of tables")
    try:
        with _new_folders([study]), ExitStack() as held:
            if sys.platform != "win32":
                import fcntl

                descriptor = os.open(study, os.O_RDONLY)
                held.callback(os.close, descriptor)
                # Some network file systems cannot lock a folder.
                with suppress(OSError):
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
    except OSError as error:
        raise InputError(f"{study} cannot be changed: {error.strerror}") from None


def write_together(changes: Mapping[Path, bytes]) -> None:
    """Every draft is whole before the first is renamed into place."""
    with _new_folders({path.parent for path in changes}), ExitStack() as drafts:
        for path, content in changes.items():
            drafts.enter_context(atomic_file(path)).write_bytes(content)
