"""Fills the report's template."""

from mhrisk.pages import Figures, render_page
from training.evaluation.importance import Explained
from training.evaluation.subgroups import SMALLEST_GROUP
from training.report.charts import draw_charts


def render_report(findings: Figures, explained: Explained) -> str:
    charts = draw_charts(findings, explained)
    return render_page("report.html", __package__, **findings, charts=charts, smallest_group=SMALLEST_GROUP)
