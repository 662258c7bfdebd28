"""Commands that train a model or apply one to a study."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option, echo

from app.cli.console import console, tell_what_was_read
from app.cli.options import LabelsFile, ModelFolder, OutFile, OutFolder, Overrides, Seed, StudyFolder
from mhrisk.errors import InputError

if TYPE_CHECKING:
    from mhrisk.model.model import Model
    from mhrisk.study.survey import Study

DRIFT_STATUS = 3


def _open_study(folder: Path, overrides: list[str] | None, model: "Model | None" = None) -> "Study":
    from mhrisk.study.survey import open_study

    with console.stage("Reading the study"):
        return open_study(folder, overrides or (), model.manifest.plan if model else None)


def _load_model(folder: Path) -> "Model":
    from mhrisk.model.model import load_model

    model = load_model(folder)
    for warning in model.manifest.warnings:
        console.say(f"warning: {warning}")
    return model


def _print_findings(findings: dict[str, Any], out: Path) -> None:
    for name, figures in findings["test_sets"].items():
        interval = "{:.3f} to {:.3f}".format(*figures["auc_ci"])
        flatters = "" if figures["unseen"] else "; it flatters, as the model was trained on these people"
        echo(f"{name}: AUC {figures['auc']:.3f} ({interval}) on {figures['participants']:,} people{flatters}")
        for of_class, own in figures.get("classes", {}).items():
            echo(f"  {of_class} against the rest: AUC {own['auc']:.3f}")
    verdict = findings["verdict"]
    echo("\n".join([verdict["how_good"], verdict["signals_add"], *(f"- {doubt}" for doubt in verdict["distrust"])]))
    echo(f"Model {findings['model_version']}; the report is {out / 'report.html'}")


def train(
    folder: StudyFolder,
    out: Annotated[Path, Option(metavar="MODEL", help="A new folder, or an earlier model's.")],
    labels: LabelsFile = None,
    outcomes: Annotated[
        Path | None, Option(metavar="FOLDER", help="Trains MODEL/NAME for each table of labels in it.")
    ] = None,
    seed: Seed = 0,
    overrides: Overrides = None,
) -> None:
    """Tune, fit and evaluate the ensemble, and write a model folder."""
    from mhrisk.model.folder import check_model_destination
    from training.labels.ground_truth import read_ground_truth
    from training.outcomes import outcome_files
    from training.train import train

    if labels and outcomes:
        raise InputError("give --labels or --outcomes, not both")
    jobs = {out / name: path for name, path in outcome_files(outcomes).items()} if outcomes else {out: labels}
    for destination in jobs:
        check_model_destination(destination)
    study = _open_study(folder, overrides)
    # Each outcome's report shows its own labels table, and all are read before any long work starts.
    studies = [replace(study, reports=list(study.reports)) for _ in jobs]
    truths = [read_ground_truth(own, path) for own, path in zip(studies, jobs.values(), strict=True)]
    failures = []
    for destination, own, truth in zip(jobs, studies, truths, strict=True):
        tell_what_was_read(own.reports)
        try:
            _print_findings(train(own, truth, destination, seed, console), destination)
        except InputError as error:
            failures.append(f"{destination.name}: {error}" if outcomes else str(error))
    if failures:
        raise InputError("\n".join(failures))


def evaluate(
    model_folder: ModelFolder,
    folder: StudyFolder,
    out: OutFolder,
    labels: LabelsFile = None,
    overrides: Overrides = None,
) -> None:
    """Write metrics.json and report.html for a model on other data."""
    from training.evaluate import evaluate, use_models_label_rules
    from training.labels.ground_truth import read_ground_truth

    model = _load_model(model_folder)
    study = _open_study(folder, overrides, model)
    use_models_label_rules(model, study)
    truth = read_ground_truth(study, labels)
    tell_what_was_read(study.reports)
    _print_findings(evaluate(model, study, truth, out, console), out)


def compare(
    folder: StudyFolder,
    out: Annotated[Path | None, Option(metavar="FOLDER", help="Also write compare.json and compare.html.")] = None,
    labels: LabelsFile = None,
    only: Annotated[str | None, Option(metavar="NAMES", help="Candidates, separated by commas. Default: all.")] = None,
    repeats: Annotated[int, Option(min=1, max=100, help="Repeat with other folds.")] = 1,
    ablation: Annotated[bool, Option("--ablation", help="Also run the ablation of the evolution features.")] = False,
    seed: Seed = 0,
    overrides: Overrides = None,
) -> None:
    """Compare the ensemble with other kinds of model, on the same participant folds."""
    from training.compare.comparison import check_comparison_destination, compare, describe, write_comparison
    from training.labels.ground_truth import read_ground_truth

    if out:
        check_comparison_destination(out)
    study = _open_study(folder, overrides)
    truth = read_ground_truth(study, labels)
    tell_what_was_read(study.reports)
    comparison = compare(study, truth, only.split(",") if only else None, repeats, seed, console, ablation=ablation)
    echo("\n".join(describe(comparison)))
    if out:
        write_comparison(comparison, out)


def score(
    model_folder: ModelFolder,
    folder: StudyFolder,
    out: OutFile,
    all_windows: Annotated[bool, Option("--all-windows", help="Every window, not only the latest.")] = False,
    contributions: Annotated[bool, Option("--contributions", help="Add base_value and shap_FEATURE.")] = False,
    top: Annotated[int | None, Option(min=1, metavar="N", help="Keep only the N highest scores.")] = None,
    exclude: Annotated[list[Path] | None, Option(metavar="FILE", help="Ids of people who opted out.")] = None,
    exclude_known: Annotated[bool, Option("--exclude-known", help="Leave out people already known as cases.")] = False,
    labels: Annotated[
        Path | None, Option(metavar="FILE", help="Known cases to leave out, instead of the study's.")
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Write the outreach list: each participant's latest window, highest risk first."""
    import numpy as np

    from mhrisk.outreach.opt_outs import read_opt_outs
    from mhrisk.outreach.output import write_outreach
    from mhrisk.outreach.scoring import outreach_list
    from mhrisk.writing import check_output

    check_output(out)
    model = _load_model(model_folder)
    study = _open_study(folder, overrides, model)
    left_out = np.zeros(len(study.participants), dtype=bool)
    for path in exclude or ():
        opted_out, strangers = read_opt_outs(study, path)
        console.say(
            f"Left out {opted_out.sum():,} people listed in {path}; {strangers:,} of its ids are not in the study"
        )
        left_out |= opted_out
    if exclude_known or labels:
        from training.labels.ground_truth import known_cases, read_ground_truth

        known = known_cases(study, read_ground_truth(study, labels))
        console.say(f"Left out {known.sum():,} people already known as cases")
        left_out |= known
    study.check_not_read(out)
    outreach = outreach_list(
        model, study, left_out, all_windows=all_windows, contributions=contributions, top=top, progress=console
    )
    tell_what_was_read(study.reports)
    console.say("\n".join(write_outreach(outreach, out)))


def drift(
    model_folder: ModelFolder,
    folder: StudyFolder,
    out: Annotated[Path, Option(metavar="FOLDER", help="Where drift.html and drift.json go.")] = Path("drift"),
    limit: Annotated[
        float, Option(min=0, max=1000, help="The population stability index that counts as a shift.")
    ] = 0.25,
    overrides: Overrides = None,
) -> None:
    """Compare the latest windows with the training data. Exit status 3 means that they have drifted."""
    from mhrisk.drift import measure_drift, write_drift

    model = _load_model(model_folder)
    study = _open_study(folder, overrides, model)
    found = measure_drift(model, study, limit)
    tell_what_was_read(study.reports)
    write_drift(found, out)
    shifted = [
        f"{entry['name']} has shifted (PSI {entry['psi']:.2f})"
        for entry in (found["score"], *found["signals"])
        if entry["shifted"]
    ]
    echo("\n".join([*found["feeds"], *shifted[:20]]) or "No drift found")
    echo(f"The page is {out / 'drift.html'}")
    if found["drifted"]:
        raise Exit(DRIFT_STATUS)
