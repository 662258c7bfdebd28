"""The charts of the segments' report."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from mhrisk.pages import Figures
from training.report.drawing import COLOURS, GREY, chart_style, data_uri, panels
from training.segments.clusters import sample_rows
from training.segments.fitting import Grouping

_POINTS = 3000


def draw_charts(findings: Figures, pca: Any, found: Grouping) -> dict[str, str]:
    with chart_style():
        return {"elbow": data_uri(_elbow(findings)), "pca": data_uri(_components(findings, pca, found))}


def _elbow(findings: Figures) -> Figure:
    figure, pair = panels(1, 2, 3.2)
    ks = [each["k"] for each in findings["elbow"]]
    labels = {"spread_left": ("Elbow", "Share of the spread left within segments"), "silhouette": ("Silhouette", "")}
    for axes, (key, (title, label)) in zip(pair, labels.items(), strict=True):
        axes.plot(ks, np.array([each[key] for each in findings["elbow"]], dtype=np.float64), "o-", color=COLOURS[0])
        axes.axvline(findings["k"], color=GREY, linestyle=":")
        axes.set(title=title, xlabel="Number of segments", ylabel=label, xticks=ks)
    return figure


def _components(findings: Figures, pca: Any, found: Grouping) -> Figure:
    rows = sample_rows(len(found.matrix), _POINTS, 0)
    # With fewer than three inputs, the missing components are flat.
    points = np.pad(pca.transform(found.matrix[rows])[:, :3], [(0, 0), (0, 2)])
    shares, colours = [*findings["explained_variance"], 0, 0], [*COLOURS, *colormaps["tab20b"](range(20))]
    figure, pair = panels(1, 2, 4)
    for axes, other in zip(pair, (1, 2), strict=True):
        for index, each in enumerate(findings["segments"]):
            own = points[found.group[rows] == index]
            axes.scatter(
                own[:, 0], own[:, other], s=6, alpha=0.5, linewidths=0, color=colours[index], label=each["name"]
            )
        axes.set(xlabel=f"Component 1 ({shares[0]:.0%})", ylabel=f"Component {other + 1} ({shares[other]:.0%})")
        axes.set(xticks=[], yticks=[])
    figure.legend(*pair[0].get_legend_handles_labels(), title="Segment", loc="outside right upper", markerscale=3)
    return figure
