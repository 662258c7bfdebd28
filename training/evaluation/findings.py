"""Gathers every figure of an evaluation. `metrics.json` is this, and `report.html` shows it."""

from collections.abc import Mapping
from importlib.metadata import distributions

from mhrisk.arrays import date_of
from mhrisk.model.ensemble import Model
from mhrisk.pages import Figures
from mhrisk.reading.report import summarise_tables
from mhrisk.study.survey import Study
from training.evaluation.classes import by_class
from training.evaluation.later_cases import later_cases
from training.evaluation.measures import measure
from training.evaluation.scored import Scored
from training.evaluation.subgroups import SMALLEST_GROUP, by_subgroup, demographics
from training.labels.ground_truth import timing_of
from training.labels.verdict import GroundTruth

_UNSEEN_FIRST = ("new", "held_out", "claims", "seen")
_LIBRARIES = ("mhrisk", "lightgbm", "hyperopt", "scikit-learn", "numba", "polars")


def versions_of(*libraries: str) -> dict[str, str]:
    """Of those that are installed."""
    return {name: found.version for name in libraries for found in distributions(name=name)}


def gather(model: Model, study: Study, truth: GroundTruth, tests: Mapping[str, tuple[Scored, str]]) -> Figures:
    """`tests` gives each set's predictions, and how they were made, in words."""
    manifest, labels = model.manifest, study.settings.labels
    ordered = {name: tests[name] for name in _UNSEEN_FIRST if name in tests}
    return {
        "model_version": manifest.model_version,
        "simulated": manifest.simulated or study.settings.simulated,
        "threshold": manifest.threshold,
        "test_sets": {
            name: {
                "method": method,
                "unseen": name != "seen",
                **measure(scored),
                **(by_class(scored, manifest.classes) if manifest.classes else {}),
                "subgroups": by_subgroup(scored, manifest.plan),
                "later_cases": later_cases(scored, truth),
            }
            for name, (scored, method) in ordered.items()
        },
        "splits": {name: demographics(scored.instances, manifest.plan) for name, (scored, _) in ordered.items()},
        "data": {
            "as_of": date_of(study.as_of).isoformat(),
            "window_days": manifest.plan.days,
            "anchor": manifest.plan.anchor,
            "inputs": len(manifest.inputs),
            "attributes": [name for name in manifest.plan.attributes if name not in manifest.plan.audit_only],
            "implausible": study.participants.implausible(manifest.plan.plausible),
            "excluded": manifest.settings.get("model", {}).get("exclude", []),
            "members": len(model.members),
            "tables": summarise_tables(study.reports),
        },
        "labels": {
            "definition": truth.definition,
            "timing": timing_of(study),
            "gap_days": labels.gap_days,
            "horizon_days": labels.horizon_days,
            "evidence": [
                {key: row[key] for key in ("name", "evidence", "participants")}
                for row in truth.counts.iter_rows(named=True)
                if row["participants"] >= SMALLEST_GROUP
            ],
        },
        "versions": versions_of(*_LIBRARIES),
    }
