"""The training loop: balanced batches of like lengths, until the people held out stop gaining."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from mhrisk.arrays import Floats, Integers
from mhrisk.sequence.timelines import UNKNOWN, History
from mhrisk.settings import SequenceSettings
from training.sequence.network import ONE_AT_A_TIME, PADDING, Network

BATCH = 32
# An epoch is a draw of about as many histories as there are, within these limits.
_FEWEST_STEPS, _MOST_STEPS = 50, 1000
_PATIENCE = 6
_SMALLEST_GAIN = 0.002
_LEARNING_RATE, _WEIGHT_DECAY = 0.004, 0.05
# Keeps the heads from all reading the same records.
_OVERLAP_PENALTY = 0.01
# Codes hidden in training, so that the network learns what to make of one that it does not know.
_HIDDEN_SHARE = 0.03


def padded(histories: Sequence[History], device: torch.device) -> tuple[Tensor, Tensor]:
    lengths = np.array([len(history.codes) for history in histories])
    is_real = np.arange(lengths.max()) < lengths[:, None]
    codes, ages = np.full(is_real.shape, UNKNOWN), np.full(is_real.shape, PADDING, dtype=np.float32)
    codes[is_real] = np.concatenate([history.codes for history in histories])
    ages[is_real] = np.concatenate([history.ages for history in histories])
    return torch.from_numpy(codes).to(device), torch.from_numpy(ages).to(device)


def oversampled(label: Floats, random: np.random.Generator) -> Integers:
    """One epoch's rows: as many cases as controls."""
    each = BATCH * int(np.clip(len(label) // BATCH, _FEWEST_STEPS, _MOST_STEPS)) // 2
    return np.concatenate([np.resize(random.permutation(np.flatnonzero(label == value)), each) for value in (0, 1)])


def _of_like_lengths(histories: NDArray[np.object_], rows: Integers, random: np.random.Generator) -> Iterator[Integers]:
    """Batches with little padding. The jitter keeps one history's copies, and so one class, from filling a batch."""
    lengths = np.array([len(history.codes) for history in histories[rows]])
    ordered = rows[np.argsort(lengths * random.uniform(0.9, 1.1, len(rows)))]
    for start in random.permutation(np.arange(0, len(rows), BATCH)):
        yield ordered[start : start + BATCH]


class Trainer:
    def __init__(self, vectors: NDArray[np.float32], settings: SequenceSettings, seed: int, *, attends: bool) -> None:
        self._device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self._random, self._epochs = np.random.default_rng([seed, 10]), settings.epochs
        # Fits run side by side instead, which is quicker, and gives the same model on any number of cores.
        torch.set_num_threads(1)
        with ONE_AT_A_TIME:
            torch.manual_seed(seed)
            self.network = Network(torch.tensor(vectors), settings, attends=attends).to(self._device)
        self._optimiser = torch.optim.AdamW(
            self.network.parameters(), _LEARNING_RATE, weight_decay=_WEIGHT_DECAY, fused=True
        )

    def epoch(self, histories: NDArray[np.object_], label: Floats) -> None:
        for rows in _of_like_lengths(histories, oversampled(label, self._random), self._random):
            codes, ages = padded(histories[rows].tolist(), self._device)
            hidden = torch.from_numpy(self._random.random(codes.shape) < _HIDDEN_SHARE).to(self._device)
            margin, weights = self.network(codes.masked_fill(hidden, UNKNOWN), ages)
            overlap = weights @ weights.transpose(1, 2) - torch.eye(weights.shape[1], device=self._device)
            loss = binary_cross_entropy_with_logits(margin, torch.from_numpy(label[rows]).to(margin))
            self._optimiser.zero_grad()
            torch.autograd.backward(loss + _OVERLAP_PENALTY * overlap.square().sum(dim=(1, 2)).mean())
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1, foreach=True)
            self._optimiser.step()

    def margins(self, histories: NDArray[np.object_]) -> Floats:
        order, margins = np.argsort([len(history.codes) for history in histories]), np.empty(len(histories))
        with torch.no_grad():
            for rows in np.array_split(order, len(order) // BATCH + 1):
                margins[rows] = self.network(*padded(histories[rows].tolist(), self._device))[0].cpu().numpy()
        return margins

    def fit(
        self,
        draw: Callable[[], NDArray[np.object_]],
        label: Floats,
        held_out: NDArray[np.object_],
        held_out_label: Floats,
    ) -> list[float]:
        """Leaves the network at its best epoch, and returns each epoch's loss on those held out."""
        losses: list[float] = []
        best, kept, waited = math.inf, self.network.state_dict(), 0
        while len(losses) < self._epochs and waited < _PATIENCE:
            self.epoch(draw(), label)
            errors = np.logaddexp(0, self.margins(held_out) * (1 - 2 * held_out_label))
            losses.append(float(np.mean([errors[held_out_label == value].mean() for value in set(held_out_label)])))
            waited = 0 if losses[-1] < best - _SMALLEST_GAIN else waited + 1
            if losses[-1] < best:
                best, kept = losses[-1], copy.deepcopy(self.network.state_dict())
        self.network.load_state_dict(kept)
        return losses
