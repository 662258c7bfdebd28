"""What every source gives: files of records, copied into the checkpoint by the executors."""

import hashlib
from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from mhrisk.streaming.checkpoint import Checkpoint, Copy

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

    from mhrisk.spark.engine import SparkEngine

_BLOCK_BYTES = 1 << 20


@dataclass
class Arrivals:
    copies: dict[str, Copy] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    problem: str | None = None  # why the source could not be read whole


class Source(ABC):
    name: str
    can_be_corrected: bool  # if so, too many faulty rows stop the job

    @abstractmethod
    def read(self, session: "SparkSession") -> "DataFrame":
        """The streaming frame."""

    @abstractmethod
    def copy(self, batch: "DataFrame", number: int, checkpoint: Checkpoint, engine: "SparkEngine") -> Arrivals:
        """A batch that is run again overwrites its own copies."""

    def is_being_written(self) -> bool:
        """Whether what was last copied has changed since, and so may have been cut short."""
        return False


def digest_of(path: Path, size: int) -> str:
    """Of a file's first bytes."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(min(_BLOCK_BYTES, size - file.tell())):
            digest.update(block)
    return digest.hexdigest()


def described(path: Path, stream: str, origin: str) -> Copy:
    size = path.stat().st_size
    return Copy(stream=stream, origin=origin, size=size, digest=digest_of(path, size))
