"""`manifest.json`: everything about a model except its trees. docs/model-folder.md describes it."""

import hashlib
import json
from typing import Any, Literal

from pydantic import Field

from mhrisk.plan import FeaturePlan, InputType, Stored

FORMAT = 1


class Input(Stored):
    name: str
    type: InputType
    description: str
    categories: list[str] | None = Field(default=None, exclude_if=lambda categories: categories is None)


class Summary(Stored):
    """How an input, or the score, was distributed in training. It holds no one's record."""

    missing_share: float
    typical: float | str | None  # the median or the mode; None if it was always missing
    low: float | None = None
    high: float | None = None
    cuts: list[float] = []
    shares: list[float] = []  # of known values: in each category, or up to each cut and then above the last


class Calibration(Stored):
    """The probability's log-odds are `intercept + slope *` the score's."""

    slope: float = 1
    intercept: float = 0


class Manifest(Stored):
    format: int = FORMAT
    kind: Literal["ensemble"] = "ensemble"
    model_version: str = ""
    checksums: dict[str, str] = {}
    simulated: bool = False
    warnings: list[str] = []
    threshold: float = 0.5
    calibration: Calibration = Calibration()
    settings: dict[str, Any] = {}
    cohort_fingerprint: str = ""
    plan: FeaturePlan
    inputs: list[Input]
    features: list[Input]
    summaries: dict[str, Summary]
    demographics_only: dict[str, float] = {}  # weights of the baseline that evaluations compare with
    score_summary: Summary = Summary(missing_share=0, typical=None)
    training_participants: int = 0


def checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def version_of(document: dict[str, Any]) -> str:
    """A digest of the manifest as stored, and so of the trees whose checksums it holds."""
    content = {key: value for key, value in document.items() if key != "model_version"}
    return checksum(json.dumps(content, sort_keys=True).encode())[:12]
