"""Records that arrive in a Kafka topic: one JSON object in each message, with its table's name under `stream`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import orjson
import pyspark
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from mhrisk.atomic import atomic_file
from mhrisk.errors import InputError
from mhrisk.names import header_key
from mhrisk.plan import FeaturePlan
from mhrisk.spark.engine import SparkEngine
from mhrisk.streaming.arrivals import Arrivals, Source, described
from mhrisk.streaming.checkpoint import Checkpoint
from mhrisk.streaming.intake import columns_to_take_in
from mhrisk.study.glucose_values import MG_DL

_ADDRESS = re.compile(r"kafka://([^/@\s]+)/([\w.-]+)")
_MOST_MESSAGE_BYTES = 1_000_000


class KafkaSource(Source):
    can_be_corrected = False

    def __init__(self, address: str, options: Sequence[str], plan: FeaturePlan) -> None:
        if not (parts := _ADDRESS.fullmatch(address)):
            raise InputError("--source: expected a folder, or kafka://HOST:PORT/TOPIC")
        if not all("=" in option for option in options):
            raise InputError("--kafka: expected KEY=VALUE, such as kafka.security.protocol=SSL")
        # The brokers may change from run to run; the offsets belong to the topic.
        self.name = f"kafka topic {parts[2]}"
        self._options = {"kafka.bootstrap.servers": parts[1], "subscribe": parts[2], "startingOffsets": "earliest"}
        self._options |= dict(option.split("=", 1) for option in options)
        self._needed = {
            name: [each.name for each in columns_to_take_in(name, plan) if each.required or each.name == MG_DL]
            for name in plan.streams
        }

    def read(self, session: SparkSession) -> DataFrame:
        try:
            return session.readStream.format("kafka").options(**self._options).load()
        except AnalysisException:
            connector = f"org.apache.spark:spark-sql-kafka-0-10_2.13:{pyspark.__version__}"
            raise InputError(f"Spark has no Kafka connector; add --conf spark.jars.packages={connector}") from None

    def copy(self, batch: DataFrame, number: int, checkpoint: Checkpoint, engine: SparkEngine) -> Arrivals:
        found = Arrivals()
        spool = partial(_spool, self._needed, checkpoint.records, number)
        for part in batch.select("value").rdd.mapPartitionsWithIndex(spool).collect():
            found.copies |= part.copies
            found.counts += part.counts
        return found


def _record_in(message: bytes | None) -> dict[str, Any]:
    try:
        record = orjson.loads(message) if message and len(message) <= _MOST_MESSAGE_BYTES else None
    except orjson.JSONDecodeError:
        return {}
    is_flat = isinstance(record, dict) and not any(isinstance(value, dict | list) for value in record.values())
    return dict(record or {}) if is_flat else {}


def _spool(
    needed: Mapping[str, Sequence[str]], folder: Path, batch: int, partition: int, rows: Iterable[Any]
) -> Iterator[Arrivals]:
    """Writes a partition's messages as one JSON Lines file for each stream."""
    paths = {stream: folder / f"{batch}-{partition}-{place}.jsonl" for place, stream in enumerate(needed)}
    keys, counts, files = defaultdict[str, set[str]](set), Counter[str](), {}
    with ExitStack() as written:
        for (message,) in rows:
            record = _record_in(message)
            if (stream := record.pop("stream", None)) not in needed:
                counts["of_other_streams" if isinstance(stream, str) else "unreadable_messages"] += 1
                continue
            if stream not in files:
                files[stream] = written.enter_context(written.enter_context(atomic_file(paths[stream])).open("wb"))
            files[stream].write(orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE))
            keys[stream].update(record)
        for stream, file in files.items():
            # A message cannot be corrected, so a key that all of them lack must be a faulty row, not a missing column.
            present = set(map(header_key, keys[stream]))
            file.write(orjson.dumps({name: None for name in needed[stream] if header_key(name) not in present}))
    origins = {stream: f"{stream} messages of batch {batch}, part {partition}," for stream in files}
    yield Arrivals({paths[stream].name: described(paths[stream], stream, origins[stream]) for stream in files}, counts)
