"""Finds who should be offered a mental-health screening, from passive signals."""

from typing import TYPE_CHECKING, Any

from mhrisk.errors import InputError

if TYPE_CHECKING:
    from mhrisk.model.ensemble import Model
    from mhrisk.model.loading import load_model
    from mhrisk.model.segment_model import SegmentModel
    from mhrisk.model.sequence_model import SequenceModel

__all__ = ["InputError", "Model", "SegmentModel", "SequenceModel", "load_model"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `mhrisk --help` does not wait for NumPy and Numba.
    if name in __all__:
        from mhrisk.model import loading

        return getattr(loading, name)
    raise AttributeError(f"module 'mhrisk' has no attribute {name!r}")
