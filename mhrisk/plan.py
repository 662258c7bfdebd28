"""Everything global that shapes features. A survey of the study settles it, and a model remembers it."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from mhrisk.settings import Recodes

InputType = Literal["number", "category"]


class Stored(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class StreamPlan(Stored):
    values: list[str] = []
    categories: dict[str, list[str]] = {}  # a built-in stream's signals name their own levels
    has_times: bool = True
    active_if: list[str] = []
    recode: Recodes = {}

    def has(self, column: str) -> bool:
        return column in self.values or column in self.categories


class FeaturePlan(Stored):
    days: int
    inactivity_days: int
    anchor: Literal["calendar", "enrolment", "label"]
    attributes: dict[str, InputType]
    streams: dict[str, StreamPlan]
    meter_low: float = 20
    meter_high: float = 600
    timezone: str | None = None
    attribute_recode: Recodes = {}
    audit_only: list[str] = []  # attributes that the model does not use, so scoring does not need them

    @property
    def history_days(self) -> int:
        """How many dates, up to a window's end, decide its features and its status."""
        return max(self.days, self.inactivity_days)
