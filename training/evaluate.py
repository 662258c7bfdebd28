"""`mhrisk evaluate`: a trained model on other data."""

from pathlib import Path

from mhrisk.atomic import write_folder
from mhrisk.errors import InputError
from mhrisk.model.ensemble import Model
from mhrisk.model.manifest import Manifest
from mhrisk.pages import Figures
from mhrisk.progress import SILENT, Progress
from mhrisk.signals.catalogue import features_of
from mhrisk.study.survey import Study
from training.evaluation.findings import gather
from training.evaluation.importance import explain_sample
from training.evaluation.scored import score_instances
from training.evaluation.verdict import verdict
from training.instances import Instances, build_cohort
from training.labels.verdict import GroundTruth
from training.preparing import raw_matrix
from training.provenance import cohort_fingerprint
from training.report.page import reports_of

_SAME_PEOPLE = "This study has the very participants that the model was trained on, so every figure here flatters it."
_OVERLAP = "A model holds no ids, so overlap cannot be checked: anyone here who was also in training flatters it."


def use_models_label_rules(model: Model, study: Study) -> None:
    """The model is judged on the question that it was trained to answer, unless the study says otherwise."""
    own = study.settings.labels
    remembered = model.manifest.settings.get("labels", {})
    inherited = {
        key: value for key, value in remembered.items() if key not in {*own.model_fields_set, "score", "cutoff"}
    }
    inherited |= {"classes": model.manifest.classes} if model.manifest.classes else {}
    features = study.settings.features.model_copy(update=model.manifest.settings.get("features", {}))
    study.settings = study.settings.model_copy(
        update={"labels": own.model_copy(update=inherited), "features": features}
    )


def overlap_doubt(manifest: Manifest, study: Study) -> tuple[bool, str]:
    """Whether these are the very people that the model was trained on, and what to say of that."""
    is_same = cohort_fingerprint(study, manifest.plan) == manifest.cohort_fingerprint
    return is_same, _SAME_PEOPLE if is_same else _OVERLAP


def evaluate(model: Model, study: Study, truth: GroundTruth, out: Path, progress: Progress = SILENT) -> Figures:
    if list(truth.classes) != model.manifest.classes:
        raise InputError(f"the labels' classes are not the model's ({', '.join(model.manifest.classes) or '1 and 0'})")
    names = {*model.encoder.names, *model.manifest.plan.attributes}
    cohort = build_cohort(study, truth, features_of(study.plan, names), for_training=False, progress=progress)
    instances = cohort.instances.labelled()
    if not instances.smallest_class:
        raise InputError("the labels have only one class among eligible windows, so there is nothing to measure")
    is_same, doubt = overlap_doubt(model.manifest, study)
    method = (
        _SAME_PEOPLE if is_same else "Every eligible, labelled window of a study whose people are taken to be unseen."
    )
    with progress.stage("Writing the report"):
        findings = gather(model, study, truth, {"held_out": (score_instances(model, instances), method)})
        findings["test_sets"]["held_out"]["unseen"] = not is_same
        explained, importance = explain_sample(model, instances)
        findings |= {"funnel": cohort.funnel, "importance": importance, "tuning": []}
        findings["verdict"] = verdict(findings, [doubt, *_imputation_doubts(model, instances)])
        write_folder(out, reports_of(findings, explained))
    return findings


def _imputation_doubts(model: Model, instances: Instances) -> list[str]:
    shares = model.encoder.impute(raw_matrix(model.encoder, instances))[1].mean(axis=0)
    often = [f"{name} ({share:.0%})" for name, share in zip(model.encoder.names, shares, strict=True) if share > 0.05]
    return [f"These inputs often hold values that training never saw, and were imputed: {', '.join(often)}."] * bool(
        often
    )
