"""Scores two files of summaries against the MeSH tags that NLM's indexers gave Open-i's reports, as A minus B."""

import argparse

import numpy as np

from benchmarks.label_agreement import MESH_HEADINGS, extract_mesh_labels
from radt5_jax.clinical.observations import OBSERVATIONS
from radt5_jax.clinical.rules import RULES
from radt5_jax.data.records import read_records
from radt5_jax.data.words import split_words
from radt5_jax.evaluation.bootstrap import ResamplingPlan
from radt5_jax.evaluation.clinical import detect_observations
from radt5_jax.evaluation.comparison import compare_systems
from radt5_jax.evaluation.predictions import align_predictions, read_predictions
from radt5_jax.evaluation.statistics import Metric, combine_metrics, compute_f1, count_outcomes, divide_or_nan
from radt5_jax.tasks import TASKS, Record

_STEM_LENGTH = 6  # In letters, so that "granulomatous" matches "Granuloma".
_STOP_WORDS = {"lung", "pulmonary", "disease", "pleural", "cardiac", "chronic", "normal", "thoracic"}


def make_mesh_metric(summaries: list[str], reports: list[Record]) -> Metric:
    """Returns two scores of `summaries` against the MeSH tags of `reports`.

    They are the F1 of the rules labeller's observations, and the fraction of headings named, which uses no labeller.
    """
    row_indices, references = extract_mesh_labels(reports)
    column_indices = [OBSERVATIONS.index(observation) for observation in MESH_HEADINGS]
    predictions = detect_observations(RULES, summaries)[np.ix_(row_indices, column_indices)]
    outcome_counts = count_outcomes(predictions, references).reshape(len(row_indices), 3, -1).sum(axis=-1)
    heading_counts = np.array([_count_headings(summaries[row], reports[row]["mesh"]) for row in row_indices], float)
    return combine_metrics(
        [
            Metric(outcome_counts, lambda sums: {"observation F1": compute_f1(*np.moveaxis(sums, -1, 0))}),
            Metric(heading_counts, lambda sums: {"headings named": divide_or_nan(sums[..., 0], sums[..., 1])}),
        ]
    )


def _count_headings(summary: str, mesh_tags: str) -> tuple[int, int]:
    """Returns the number of headings in `mesh_tags` that `summary` names, and the total number of headings."""
    headings = {frozenset(split_words(tag.split("/")[0])) - _STOP_WORDS for tag in mesh_tags.split("; ")}
    headings.discard(frozenset())
    summary_stems = {word[:_STEM_LENGTH] for word in split_words(summary)}
    named_count = sum(any(word[:_STEM_LENGTH] in summary_stems for word in heading) for heading in headings)
    return named_count, len(headings)


def _read_summaries(path: str, reports: list[Record]) -> list[str]:
    predictions = align_predictions(read_predictions(path, TASKS["summarize"]), reports, path, "the references")
    return [prediction["prediction"] for prediction in predictions]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("a", help="the predictions of system A")
    parser.add_argument("b", help="the predictions of system B")
    parser.add_argument("references", help="Open-i records with MeSH tags")
    arguments = parser.parse_args()
    reports = read_records(arguments.references, TASKS["summarize"])
    metric_a = make_mesh_metric(_read_summaries(arguments.a, reports), reports)
    metric_b = make_mesh_metric(_read_summaries(arguments.b, reports), reports)
    resampling_plan = ResamplingPlan(np.arange(len(metric_a.statistics)))
    for name, comparison in compare_systems([metric_a], [metric_b], resampling_plan).items():
        print("{}: {a:.3f} against {b:.3f}, {difference:+.3f} [{low:+.3f}, {high:+.3f}]".format(name, **comparison))


if __name__ == "__main__":
    main()
