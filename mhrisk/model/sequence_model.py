"""The self-attentive sequence model as it scores: an ONNX network, run on one history at a time with no padding."""

import os
from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mhrisk.arrays import Flags, Floats, Integers
from mhrisk.extras import require_extra
from mhrisk.model.folder import NETWORK
from mhrisk.model.manifest import Manifest
from mhrisk.model.vote import soft_vote
from mhrisk.parallel import in_threads
from mhrisk.sequence.timelines import History, Rules, Timelines, numbered
from mhrisk.windows import LEFT, STATUSES, UNKNOWN_CODES

if TYPE_CHECKING:
    import pandas as pd

_CHUNK_ROWS = 64


@dataclass(frozen=True)
class Attended:
    """Scores are NaN, and there are no weights, unless the status is eligible."""

    status: Integers
    risk_score: Floats
    probability: Floats
    flagged: Flags
    histories: NDArray[np.object_]
    weights: NDArray[np.object_]  # of each record of each history; they sum to 1

    def __getitem__(self, rows: slice) -> "Attended":
        return Attended(*(column[rows] for column in vars(self).values()))


class SequenceModel:
    def __init__(self, manifest: Manifest, network: bytes) -> None:
        if not manifest.sequence:
            raise ValueError("it has no vocabulary")
        self.manifest, self.stored, self.files = manifest, manifest.sequence, {NETWORK: network}
        self.rules, self._numbers = Rules(self.stored.question), numbered(self.stored.vocabulary)
        self._session = _session_of(network)

    @property
    def version(self) -> str:
        return self.manifest.model_version

    def inputs_of(
        self, timelines: Timelines, person: Integers, end: Integers, left: Integers
    ) -> tuple[NDArray[np.object_], Integers]:
        """Each history, and its status."""
        histories, status = timelines.histories(person, end, self._numbers), timelines.status(person, end)
        # Claims in another code system would get a score that looks like any other.
        most = self.stored.max_unknown_share
        is_foreign = np.array([history.unknown > most * len(history.codes) for history in histories], dtype=bool)
        status[is_foreign & (status == 0)] = STATUSES.index(UNKNOWN_CODES)
        status[left < end] = STATUSES.index(LEFT)
        return histories, status

    def run(self, histories: NDArray[Any], status: Integers, _: object = None) -> Attended:
        margins, weights = np.full((len(status), 1), np.nan), np.full(len(status), None)
        eligible, calibration = np.flatnonzero(status == 0), self.manifest.calibration

        def run_chunk(start: int) -> None:
            for row in eligible[start : start + _CHUNK_ROWS].tolist():
                margins[row], weights[row] = self._run_one(histories[row])

        in_threads(run_chunk, range(0, len(eligible), _CHUNK_ROWS))
        score, probability = np.full((2, len(status)), np.nan)
        score[eligible], probability[eligible] = soft_vote(margins[eligible], calibration.slope, calibration.intercept)
        return Attended(status, score, probability, score >= self.manifest.threshold, histories, weights)

    def _run_one(self, history: History) -> tuple[float, Floats]:
        inputs = {"codes": history.codes.astype(np.int64)[None], "ages": history.ages.astype(np.float32)[None]}
        margin, weights = self._session.run(None, inputs)
        return margin.item(), weights[0].astype(np.float64)

    def predict(self, claims: "pd.DataFrame", window_end: date | str) -> "pd.DataFrame":
        """Scores each person in a frame with the columns of the claims table."""
        from mhrisk.sequence.frames import in_pandas, score_table

        return in_pandas(score_table, self, claims, window_end)

    def attention(self, claims: "pd.DataFrame", window_end: date | str) -> "pd.DataFrame":
        """The attention weight of each record that `predict` reads."""
        from mhrisk.sequence.frames import attention_table, in_pandas

        return in_pandas(attention_table, self, claims, window_end)


def _session_of(network: bytes) -> Any:
    require_extra("sequence-serving", "to use a sequence model", "onnxruntime")
    # Left to itself, the library reports on its use to its maker.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.enable_mem_pattern = False  # it would keep a plan for every length of history
    try:
        return onnxruntime.InferenceSession(network, options, ["CPUExecutionProvider"])
    except Exception:  # its errors share no narrower base
        raise ValueError("ONNX Runtime cannot load its network") from None
