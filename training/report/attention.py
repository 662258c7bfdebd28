"""Draws a sequence model's attention map."""

import numpy as np
from matplotlib.figure import Figure

from mhrisk.pages import Figures
from training.report.drawing import panels, shortened


def draw_attention(attention: Figures) -> Figure:
    codes, (figure, both) = attention["codes"], panels(1, 2, 1.6 + 0.22 * len(attention["codes"]))
    maps = {name: np.array(weights, dtype=np.float64) for name, weights in attention["weights"].items()}
    top, extent = np.nanmax([*maps.values()]), (attention["days"], 0, len(codes) - 0.5, -0.5)
    for axes, (name, weights) in zip(both, maps.items(), strict=True):
        image = axes.imshow(weights, cmap="YlOrRd", vmin=0, vmax=top, aspect="auto", extent=extent)
        axes.set(title=name.capitalize(), xlabel="Days before the index date", yticks=[])
    both[0].set_yticks(range(len(codes)), [shortened(code, 30) for code in codes])
    figure.colorbar(image, label="Attention weight (1 is an even share)")
    return figure
