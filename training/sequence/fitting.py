"""One sequence model from some people: vocabulary, embeddings, network, then calibration on those held out."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mhrisk.arrays import NEVER
from mhrisk.extras import require_extra
from mhrisk.model.manifest import Manifest
from mhrisk.model.manifest_parts import Sequence
from mhrisk.model.sequence_model import Attended, SequenceModel
from mhrisk.plan import FeaturePlan
from mhrisk.sequence.timelines import numbered
from mhrisk.settings import SequenceSettings
from training.ensemble.calibration import choose_threshold, fit_calibration
from training.instances import Instances
from training.sequence.design import Design
from training.sequence.embeddings import skip_gram, vocabulary_of
from training.sequence.population import Population

_PARTS = 5  # one is held out
_HISTORIES_AT_ONCE = 5000
# A history gets no score if more of its codes are unknown than this, and than in nearly all of training.
_UNKNOWN_SHARE, _NEARLY_ALL = 0.5, 0.99


@dataclass(frozen=True)
class Fitted:
    model: SequenceModel
    losses: list[float]


def require_pytorch() -> None:
    require_extra("sequence", "to train a sequence model", "torch", "gensim", "onnx", "onnxruntime")


def split_off(design: Design, seed: int) -> tuple[Design, Design]:
    held_out, *others = design.folds(_PARTS, np.random.default_rng([seed, 11]))
    return design.of_people(np.concatenate(others)), design.of_people(held_out)


def fit_network(
    train: Design, held_out: Design, settings: SequenceSettings, seed: int, *, attends: bool = True
) -> Fitted:
    """Not calibrated."""
    from training.sequence.network import as_onnx
    from training.sequence.optimising import Trainer

    timelines = train.population.timelines
    vocabulary = vocabulary_of(timelines, train.matched.windows)
    fitted_to, stopped_by = (
        timelines.histories(each.matched.windows.person, each.matched.windows.end, numbered(vocabulary))
        for each in (train, held_out)
    )
    vectors = skip_gram(fitted_to.tolist(), len(vocabulary), settings.embedding_size, seed)
    trainer = Trainer(vectors, settings, seed, attends=attends)
    losses = trainer.fit(fitted_to, train.matched.label, stopped_by, held_out.matched.label)
    unknown = np.quantile([history.unknown / len(history.codes) for history in stopped_by], _NEARLY_ALL)
    manifest = Manifest(
        kind="sequence",
        plan=FeaturePlan(days=settings.history_days, inactivity_days=1, anchor="calendar", attributes={}, streams={}),
        inputs=[],
        features=[],
        summaries={},
        training_participants=len(train.matched.people),
        sequence=Sequence(
            question=timelines.question,
            vocabulary=vocabulary,
            max_unknown_share=round(float(np.clip(unknown, _UNKNOWN_SHARE, _NEARLY_ALL)), 2),
        ),
    )
    return Fitted(SequenceModel(manifest, as_onnx(trainer.network)), losses)


def fit_sequence(design: Design, seed: int) -> Fitted:
    settings, (train, held_out) = design.population.study.settings, split_off(design, seed)
    fitted, blind = fit_network(train, held_out, settings.sequence, seed), held_out.blind
    scores = np.concatenate([part.risk_score for part in attend(fitted.model, design.population, blind)])
    learnt = {
        "calibration": fit_calibration(scores, blind.label, *map(blind.people_in_class, (1, 0))),
        "threshold": choose_threshold(scores, blind.label, settings.model),
    }
    fitted.model.manifest = fitted.model.manifest.model_copy(update=learnt)
    return fitted


def attend(model: SequenceModel, population: Population, instances: Instances) -> Iterator[Attended]:
    """Through the code that serves, some at a time. A history of unknown codes is scored too, so that none is lost."""
    for rows in np.array_split(np.arange(len(instances)), len(instances) // _HISTORIES_AT_ONCE + 1):
        windows = instances.windows[rows]
        histories, status = model.inputs_of(
            population.timelines, windows.person, windows.end, np.full(len(rows), NEVER)
        )
        yield model.run(histories, np.zeros_like(status))
