"""Plots the charts of the HTML report, each as an SVG image in a data URL."""

import base64
import io
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from radt5_jax.reports.score_tables import format_name

_RC_PARAMS: dict[Any, Any] = {
    "font.size": 8.5,
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8a939c",
    "legend.frameon": False,
    "legend.fontsize": 7.5,
    "text.parse_math": False,  # User-defined names may contain $.
    "svg.hashsalt": "radt5",  # Makes the SVG ids, and so the report, deterministic.
}
_MAX_LOSS_POINTS = 400
_MAX_HISTOGRAM_BINS = 40


def plot_training_curves(train_log: Sequence[Mapping], dev_log: Sequence[Mapping], selected_step: int | None) -> str:
    """Returns a data URL that plots the loss in `train_log` and each file's first primary metric in `dev_log`.

    A vertical line marks `selected_step`, the step of the selected checkpoint, unless it is None.
    """
    with _create_figure(height=2.6) as (figure, loss_axes, dev_axes):
        _plot_loss(loss_axes, train_log)
        dev_series = _collect_dev_series(dev_log)
        for label, points in dev_series.items():
            steps, values = zip(*points, strict=True)
            dev_axes.plot(steps, values, marker="o", markersize=3, label=label)
        dev_axes.set(title="Dev score", xlabel="step")
        dev_axes.set_visible(bool(dev_series))
        if dev_series:
            if selected_step is not None:
                dev_axes.axvline(selected_step, color="#8a939c", linestyle=":", label="selected checkpoint")
            figure.legend(loc="outside lower right", ncols=3)
        dev_axes.sharex(loss_axes)
        last_step = max(entry["step"] for entry in (*train_log, *dev_log))
        loss_axes.set_xlim(0, 1.04 * last_step)
        return _encode_data_url(figure)


def plot_length_histograms(length_counts: Mapping[str, Mapping[str, int]]) -> str:
    """Returns a data URL with histograms of source and target lengths, each marked at its 90th percentile.

    `length_counts` maps `source` and `target` to the number of examples of each token length.
    """
    with _create_figure(height=1.9) as (figure, source_axes, target_axes):
        _plot_histogram(source_axes, "Source", length_counts["source"])
        _plot_histogram(target_axes, "Target", length_counts["target"])
        source_axes.set_ylabel("examples")
        return _encode_data_url(figure)


def _plot_loss(axes: Axes, train_log: Sequence[Mapping]) -> None:
    """Plots the loss, averaged over windows of log entries so that there are at most _MAX_LOSS_POINTS."""
    points = np.array([(entry["step"], entry["loss"]) for entry in train_log], float)
    windows = np.array_split(points, min(len(points), _MAX_LOSS_POINTS))
    steps, losses = np.array([window.mean(0) for window in windows]).T
    axes.plot(steps, losses, marker="." if len(steps) < 30 else "")
    axes.set(title="Training loss per token", xlabel="step", ylim=(0, 1.08 * losses.max() or 1))


def _collect_dev_series(dev_log: Sequence[Mapping]) -> dict[str, list[tuple[int, float]]]:
    """Returns the (step, value) points of each dev file's first metric, by legend label."""
    series = defaultdict(list)
    for entry in dev_log:
        for file_key, metrics in entry["scores"].items():
            metric_name, value = next(iter(metrics.items()))
            series[f"{file_key} {format_name(metric_name)}"].append((entry["step"], value))
    return series


def _plot_histogram(axes: Axes, name: str, counts_by_length: Mapping[str, int]) -> None:
    lengths = np.array([int(length) for length in counts_by_length])
    counts = np.array(list(counts_by_length.values()))
    max_length = lengths.max()
    bin_width = math.ceil((max_length + 1) / _MAX_HISTOGRAM_BINS)
    bin_edges = np.arange(-0.5, max_length + bin_width + 1, bin_width)
    axes.hist(lengths, bin_edges.tolist(), weights=counts)
    percentile_90 = np.quantile(lengths, 0.9, weights=counts, method="inverted_cdf")
    axes.axvline(float(percentile_90), color="#444", linestyle=":")
    axes.set(title=f"{name}: 90% within {percentile_90}, max {max_length}", xlabel="tokens")


@contextmanager
def _create_figure(height: float) -> Iterator[tuple[Figure, Axes, Axes]]:
    """Yields a figure with its left and right axes. The report's style applies inside the block."""
    with matplotlib.rc_context(_RC_PARAMS):
        figure = Figure((5.8, height), layout="constrained")
        left_axes, right_axes = figure.subplots(1, 2)
        for axes in (left_axes, right_axes):
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        yield figure, left_axes, right_axes


def _encode_data_url(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
