"""One JSON object a line, on standard error. An exception's message is never written: it may quote posted values."""

import logging
import os
import sys
import traceback
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import orjson

_log = logging.getLogger("mhrisk")
_LEVELS = logging.getLevelNamesMapping()


def log_event(level: str, message: str, **fields: Any) -> None:
    # Written directly: a LogRecord costs a tenth of a whole request.
    if _log.isEnabledFor(_LEVELS[level.upper()]):
        sys.stderr.write(_line(level, message, fields) + "\n")


def describe_exception(error: BaseException) -> dict[str, Any]:
    frames = traceback.extract_tb(error.__traceback__)
    return {
        "exception": type(error).__name__,
        "where": [f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames],
    }


def _line(level: str, message: str, fields: dict[str, Any]) -> str:
    return orjson.dumps(
        {"time": datetime.now(UTC), "level": level, "message": message, "pid": os.getpid(), **fields}
    ).decode()


class JsonFormatter(logging.Formatter):
    """For the libraries' own records."""

    def format(self, record: logging.LogRecord) -> str:
        error = record.exc_info[1] if record.exc_info else None
        message = record.getMessage().strip()
        # asyncio follows its first line with the repr of whatever was running.
        message = message.partition("\n")[0] if error else message
        return _line(record.levelname.lower(), message, describe_exception(error) if error else {})


def logging_config(level: str) -> dict[str, Any]:
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"json": {"()": JsonFormatter}},
        "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "json"}},
        "root": {"handlers": ["stderr"], "level": "WARNING"},
        "loggers": {name: {"level": level.upper()} for name in ("mhrisk", "uvicorn.error")},
    }
