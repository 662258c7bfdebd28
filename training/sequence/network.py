"""Embeddings, a bidirectional LSTM, structured self-attention (Lin et al. 2017) and two dense layers."""

import io
import math
import threading
import warnings

import torch
from torch import Tensor, nn

from mhrisk.settings import SequenceSettings

PADDING = -1  # in the place of a record's age
_TIME_SIZE = 16
_TIME_STEPS = 12
_NEVER_ATTENDED = -1e9
# PyTorch draws first weights from one generator for the whole process, and its exporter has global state too.
ONE_AT_A_TIME = threading.Lock()


class TimeEmbedding(nn.Module):
    """Of the days since the record before, on a log scale, and of the record's age.

    Each is a row of ramps that fill in turn, so near values share what is learnt, as buckets would not.
    """

    def __init__(self, history_days: int) -> None:
        super().__init__()
        self._days, self.project = history_days, nn.Linear(2 * _TIME_STEPS, _TIME_SIZE)

    def forward(self, ages: Tensor) -> Tensor:
        between = (torch.cat([ages[:, :1], ages[:, :-1]], dim=1) - ages).clamp(min=0)
        shares = torch.stack([torch.log(between + 1) / math.log(self._days + 1), ages / self._days], dim=2)
        ramps = (shares.unsqueeze(3) * _TIME_STEPS - torch.arange(_TIME_STEPS, device=ages.device)).clamp(0, 1)
        embedded: Tensor = self.project(2 * ramps.flatten(2) - 1)
        return embedded


class Network(nn.Module):
    """From codes and ages to each history's log-odds and each head's weights. Padding changes neither."""

    def __init__(self, vectors: Tensor, settings: SequenceSettings, *, attends: bool) -> None:
        super().__init__()
        size, hidden, heads = vectors.shape[1] + _TIME_SIZE * settings.time, settings.hidden_size, settings.heads
        self.embedding = nn.Embedding.from_pretrained(vectors, freeze=False)  # type: ignore[no-untyped-call]
        self.time = TimeEmbedding(settings.history_days) if settings.time else None
        # Two one-way LSTMs, each with its padding last. That keeps the fused kernel, which a packed batch loses.
        self.onward, self.backward = (nn.LSTM(size, hidden, batch_first=True) for _ in range(2))
        scorer = nn.Linear(2 * hidden, hidden), nn.Tanh(), nn.Linear(hidden, heads, bias=False)
        self.attention = nn.Sequential(*scorer) if attends else None
        summary = 2 * hidden * (heads if attends else 1)
        self.dense = nn.Sequential(nn.Linear(summary, 2 * hidden), nn.ReLU(), nn.Linear(2 * hidden, 1))

    def forward(self, codes: Tensor, ages: Tensor) -> tuple[Tensor, Tensor]:
        is_real, place = ages > PADDING, torch.arange(codes.shape[1], device=codes.device)
        last = is_real.sum(dim=1, keepdim=True) - 1
        mirror = torch.where(is_real, last - place, place).unsqueeze(2)
        records = self.embedding(codes)
        records = torch.cat([records, self.time(ages)], dim=2) if self.time else records
        onward, _ = self.onward(records)
        backward, _ = self.backward(records.gather(1, mirror.expand_as(records)))
        if self.attention:
            states = torch.cat([onward, backward.gather(1, mirror.expand_as(backward))], dim=2)
            scores = self.attention(states).transpose(1, 2)
            weights = scores.masked_fill(~is_real.unsqueeze(1), _NEVER_ATTENDED).softmax(dim=2)
        else:
            states, weights = torch.cat([onward, backward], dim=2), (place == last).unsqueeze(1).to(onward.dtype)
        return self.dense((weights @ states).flatten(1)).squeeze(1), weights


class _Served(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, codes: Tensor, ages: Tensor) -> tuple[Tensor, Tensor]:
        margin, weights = self.network(codes, ages)
        return margin, weights.mean(dim=1)


def as_onnx(network: Network) -> bytes:
    """For one history of any length. A record's weight is the mean of the heads'."""
    file, example = io.BytesIO(), (torch.zeros((1, 3), dtype=torch.int64), torch.zeros((1, 3)))
    lengths = {name: {1: "records"} for name in ("codes", "ages", "attention")}
    # The newer exporter needs another library, and takes seconds where this takes a moment.
    with ONE_AT_A_TIME, warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            _Served(network).cpu().eval(),
            example,
            file,  # type: ignore[arg-type]
            input_names=["codes", "ages"],
            output_names=["margin", "attention"],
            dynamic_axes=lengths,
            opset_version=17,
            dynamo=False,
        )
    return file.getvalue()
