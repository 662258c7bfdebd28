"""`mhrisk segment`: from a population to a model folder."""

import string
from pathlib import Path

import numpy as np

from mhrisk.model.folder import sealed, write_model_folder
from mhrisk.model.manifest import SIMULATED_WARNING, Manifest
from mhrisk.model.manifest_parts import Summary
from mhrisk.pages import Figures, as_json, render_page
from mhrisk.progress import SILENT, Progress
from mhrisk.reading.report import summarise_tables
from training.folds import share_of_people
from training.segments.assigner import as_stored, fit_assigner
from training.segments.charts import draw_charts
from training.segments.clusters import people_in_groups, stability
from training.segments.fitting import Grouping, agreement
from training.segments.population import Population
from training.segments.words import traits
from training.threads import one_thread_each

NOT_A_RISK = "A segment is a group of similar windows. It is no risk score and no diagnosis."
_TESTED_SHARE = 0.2
# Kaufman and Rousseeuw's limit for "no substantial structure", and Hennig's for a stable group.
_WEAK_SILHOUETTE, _STABLE_JACCARD = 0.25, 0.75
_REMEMBERED = {"windows", "participants", "streams", "features", "cleaning", "segments"}


def segment(population: Population, out: Path, seed: int = 0, progress: Progress = SILENT) -> Figures:
    """Writes the model folder, and returns what is in its `metrics.json`."""
    instances, person = population.instances, population.instances.windows.person
    with one_thread_each():
        with progress.stage("Finding segments"):
            found = Grouping.fit(population, instances, seed)
            assigner = fit_assigner(found.matrix, found.group, person, seed)
        with progress.stage("Testing them"):
            stable = stability(found.matrix, person, found.centres, seed)
            held_out = _held_out(population, len(found.centres), seed)
        assigned = assigner.predict(found.matrix)
        segments = _describe(population, found, stable.pop("jaccard"))
    simulated, space = population.settings.simulated, found.space
    shares = np.bincount(assigned, minlength=len(segments)) / len(assigned)
    descriptions = {each["name"]: each["description"] for each in segments}
    manifest = Manifest(
        kind="segments",
        simulated=simulated,
        warnings=[SIMULATED_WARNING] * simulated + [NOT_A_RISK],
        settings=population.settings.model_dump(mode="json", include=_REMEMBERED) | {"seed": seed},
        plan=population.plan,
        inputs=space.inputs,
        features=space.inputs,
        summaries=space.summaries,
        score_summary=Summary(missing_share=0, typical=segments[0]["name"], shares=shares.tolist()),
        training_participants=len(instances.people),
        segments=as_stored(space, assigner, descriptions, population.dates),
    )
    manifest = sealed(manifest, {})
    findings: Figures = {
        "model_version": manifest.model_version,
        "simulated": simulated,
        "unit": population.unit,
        "participants": len(instances.people),
        "instances": len(instances),
        "is_sample": population.is_sample,
        "k": len(segments),
        "k_chosen_by": "segments.k" if population.settings.segments.k else "the elbow",
        "silhouette": found.tried[len(segments) - 1]["silhouette"],
        "elbow": found.tried,
        "segments": segments,
        "stability": stable,
        "test_sets": {"held_out": held_out},
        "search": assigner.search,
        "explained_variance": assigner.pca.explained_variance_ratio_[:10].tolist(),
        "inputs_used": len(set(space.place)),
        "inputs_left_out": space.left_out,
        "data": {"tables": summarise_tables(population.reports)},
    }
    findings["distrust"] = [*manifest.warnings, *_doubts(findings)]
    with progress.stage("Writing the report"):
        charts = draw_charts(findings, assigner.pca, found)
        page = render_page("segments.html", __package__, **findings, charts=charts)
        write_model_folder(out, manifest, {}, {"metrics.json": as_json(findings), "report.html": page})
    return findings


def _describe(population: Population, found: Grouping, jaccard: list[float]) -> list[Figures]:
    """Named by letters, from the largest, since numbers would read as grades."""
    people = people_in_groups(found.group, population.instances.windows.person, len(jaccard))
    described = []
    for index, name in enumerate(string.ascii_uppercase[: len(jaccard)]):
        own = traits(population, found.space, found.matrix, found.group == index)
        described.append(
            {
                "name": name,
                "description": "; ".join(trait["words"] for trait in own),
                "share": float((found.group == index).mean()),
                "participants": people[index],
                "jaccard": jaccard[index],
                "traits": own,
            }
        )
    return described


def _held_out(population: Population, k: int, seed: int) -> Figures:
    """The whole procedure again, without a fifth of the people."""
    people = share_of_people(population.instances, _TESTED_SHARE, np.random.default_rng([seed, 1]))
    train, test = population.instances.without(people), population.instances.of(people)
    found = Grouping.fit(population, train, seed, k)
    matrix, group = found.place(test)
    assigned = fit_assigner(found.matrix, found.group, train.windows.person, seed).predict(matrix)
    return {"participants": len(people), "instances": len(test), **agreement(group, assigned, k)}


def _doubts(findings: Figures) -> list[str]:
    doubts = [
        "The accuracy says only that the classifier recovers its own clusters, and nothing about anyone's health."
    ]
    if (findings["silhouette"] or 0) < _WEAK_SILHOUETTE:
        doubts.append("The silhouette is low: the segments cut up one continuous cloud, and are not natural groups.")
    if unstable := [each["name"] for each in findings["segments"] if each["jaccard"] < _STABLE_JACCARD]:
        doubts.append(f"Another sample of people would give different segments in place of {', '.join(unstable)}.")
    return doubts
