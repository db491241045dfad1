"""Clinical metrics of generated impressions: observation F1 against the reference, and fact-check flag rates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from radt5_jax.clinical.applicability import PLACEHOLDER, count_exclusions, find_record_exclusions, label_applicable
from radt5_jax.clinical.facts import FLAG_KINDS, Flag, summary_flags
from radt5_jax.clinical.language import is_placeholder
from radt5_jax.clinical.observations import NO_FINDING, OBSERVATIONS, PRESENT_STATES, Labeller
from radt5_jax.data.words import get_input_text
from radt5_jax.evaluation.statistics import (
    Metric,
    MetricValues,
    combine_metrics,
    compute_f1,
    count_outcomes,
    divide_or_nan,
    make_mean_metric,
    make_per_class_metric,
)
from radt5_jax.tasks import Record, Task

# The five observations of the CheXpert competition.
COMPETITION_OBSERVATIONS = ("Cardiomegaly", "Edema", "Consolidation", "Atelectasis", "Pleural Effusion")

# Observation indices, by the suffix of the metric name.
_OBSERVATION_SUBSETS = {
    "14": list(range(len(OBSERVATIONS))),
    "5": [OBSERVATIONS.index(name) for name in COMPETITION_OBSERVATIONS],
}
_FLAG_KINDS_BY_METRIC = {kind.replace(" ", "_"): kind for kind in FLAG_KINDS}


def is_impression_task(task: Task) -> bool:
    """Returns whether `task` generates the impression section as free text."""
    return not task.labels and task.target == "impression"


def detect_observations(labeller: Labeller, texts: Sequence[str], is_chest: np.ndarray | None = None) -> np.ndarray:
    """Returns a [texts, 14] mask that is true where `labeller` labels an observation positive or uncertain.

    A row is all false if its text is empty or a placeholder, or if the mask `is_chest` is false for it.
    """
    row_indices = [index for index in range(len(texts)) if is_chest is None or is_chest[index]]
    unique_texts = list(dict.fromkeys(texts[index] for index in row_indices))
    exclusions = [PLACEHOLDER if is_placeholder(text) else None for text in unique_texts]
    labels_by_text = dict(zip(unique_texts, label_applicable(labeller, unique_texts, exclusions), strict=True))
    labels = np.array([labels_by_text[texts[index]] for index in row_indices]).reshape(-1, len(OBSERVATIONS))
    observations = np.zeros((len(texts), len(OBSERVATIONS)), bool)
    observations[row_indices] = np.isin(labels, PRESENT_STATES)
    return observations


def compute_observation_f1(predicted: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Returns the F1 of each row of the [texts, 14] mask `predicted` against the single [14] mask `expected`.

    No Finding is one of the observations, so two normal texts match and do not score 0.
    """
    return 2 * (predicted & expected).sum(axis=-1) / np.maximum(1, predicted.sum(axis=-1) + expected.sum())


def make_clinical_f1_metric(predicted: np.ndarray, expected: np.ndarray, is_chest: np.ndarray | None = None) -> Metric:
    """Returns micro-F1 and macro-F1 over 14 and 5 observations, and `accuracy_5`, for two [examples, 14] masks.

    The macro average omits an observation that occurs in neither mask. Rows for which the mask `is_chest` is false must
    be all false, and are not counted.
    """

    def reduce_sums(sums: np.ndarray) -> MetricValues:
        values = {}
        for suffix, indices in _OBSERVATION_SUBSETS.items():
            outcomes = [counts[..., indices] for counts in np.split(sums, 3, axis=-1)]
            f1_scores = compute_f1(*outcomes)
            values[f"micro_f1_{suffix}"] = compute_f1(*(counts.sum(-1) for counts in outcomes))
            values[f"macro_f1_{suffix}"] = divide_or_nan(np.nansum(f1_scores, -1), (~np.isnan(f1_scores)).sum(-1))
        return values

    f1_metric = Metric(count_outcomes(predicted, expected), reduce_sums)
    is_exact_match = (predicted == expected)[:, _OBSERVATION_SUBSETS["5"]].all(1)
    accuracy = make_mean_metric({"accuracy_5": is_exact_match})
    if is_chest is not None:
        accuracy = Metric(accuracy.statistics * is_chest[:, None], accuracy.reducer)
    return combine_metrics([f1_metric, accuracy])


def count_macro_f1_observations(per_observation_metric: Metric) -> dict[str, int]:
    """Returns how many observations each macro-F1 covers, by metric name: those with an F1 in the given metric."""
    values = per_observation_metric.compute_values()
    has_f1 = ~np.isnan([values[f"{observation}/f1"] for observation in OBSERVATIONS])
    return {f"macro_f1_{suffix}": int(has_f1[indices].sum()) for suffix, indices in _OBSERVATION_SUBSETS.items()}


def flag_summaries(task: Task, summaries: Sequence[str], references: Sequence[Record]) -> list[list[Flag]]:
    """Returns the fact-check flags of each of `summaries`, against the input and target of its reference."""
    return [
        summary_flags(summary, get_input_text(task, reference), reference[task.target])
        for summary, reference in zip(summaries, references, strict=True)
    ]


@dataclass(frozen=True)
class ImpressionScorer:
    """Computes clinical metrics against references that are labelled only once.

    The observations apply only to chest reports, and the fact checks to all reports.
    """

    task: Task
    references: Sequence[Record]
    labeller: Labeller
    reference_observations: np.ndarray  # bool[references, 14]
    is_chest: np.ndarray  # bool[references]
    exclusion_counts: dict[str, int]  # The number of other references, by reason.

    @classmethod
    def from_references(cls, task: Task, references: Sequence[Record], labeller: Labeller) -> Self:
        """Labels the target of each of `references` with `labeller`."""
        targets = [reference[task.target] for reference in references]
        exclusions = find_record_exclusions(references)
        is_chest = np.array([exclusion is None for exclusion in exclusions])
        observations = detect_observations(labeller, targets, is_chest)
        return cls(task, references, labeller, observations, is_chest, count_exclusions(exclusions))

    @property
    def has_chest_reports(self) -> bool:
        """Whether the observations apply to any reference."""
        return bool(self.is_chest.any())

    def make_slices(self) -> dict[str, np.ndarray]:
        """Returns masks of the chest references with No Finding (`normal`) and of the other ones (`abnormal`)."""
        is_normal = self.reference_observations[:, OBSERVATIONS.index(NO_FINDING)]
        return {"normal": is_normal, "abnormal": self.is_chest & ~is_normal}

    def make_metrics(self, summaries: Sequence[str]) -> tuple[Metric, Metric]:
        """Returns the overall metric of `summaries` (clinical F1 and flag rates), and the per-observation metric."""
        predicted = detect_observations(self.labeller, summaries, self.is_chest)
        flag_lists = flag_summaries(self.task, summaries, self.references)
        kind_sets = [{flag.kind for flag in flags} for flags in flag_lists]
        is_flagged = {name: [kind in kinds for kinds in kind_sets] for name, kind in _FLAG_KINDS_BY_METRIC.items()}
        overall_metric = make_mean_metric(is_flagged)
        if self.has_chest_reports:
            clinical_f1 = make_clinical_f1_metric(predicted, self.reference_observations, self.is_chest)
            overall_metric = combine_metrics([clinical_f1, overall_metric])
        return overall_metric, make_per_class_metric(predicted, self.reference_observations, OBSERVATIONS)

    def get_metadata(self) -> dict[str, Any]:
        """Returns the keys of the `clinical` object that identify the labeller and texts of the metrics."""
        has_inputs = all(field in reference for reference in self.references for field in self.task.input_fields)
        return {
            "name": f"F1-{self.labeller.name}",
            "labeller": self.labeller.name,
            "flags_against": "input and reference" if has_inputs else "reference",
            "chest_reports": int(self.is_chest.sum()),
            "excluded": self.exclusion_counts,
        }
