"""Tests intervals and p-values against SciPy, and against known population values in simulations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from radt5_jax.evaluation.bootstrap import ResamplingPlan, estimate_differences, estimate_intervals
from radt5_jax.evaluation.classification import make_classification_metric
from radt5_jax.evaluation.comparison import compare_systems
from radt5_jax.evaluation.statistics import make_correlation_metric, make_mean_metric

# The trial count of a simulation, and the tolerance of the rate that it measures. The quick tolerance is 2.3 binomial
# standard errors, so it detects only large errors.
parametrize_simulation_size = pytest.mark.parametrize(
    ("trial_count", "tolerance"),
    [pytest.param(200, 0.035, id="quick"), pytest.param(1000, 0.03, id="full", marks=pytest.mark.release)],
)


def make_unclustered_plan(example_count):
    return ResamplingPlan(np.arange(example_count))


def make_score_metric(values):
    return make_mean_metric({"score": values})


def estimate_mean(values, resampling=None):
    """Returns the estimate of the mean of `values`. By default, each value is its own cluster."""
    return estimate_intervals(make_score_metric(values), resampling or make_unclustered_plan(len(values)))["score"]


def estimate_mean_difference(values_a, values_b, resampling=None):
    """Returns the paired estimate of the mean of `values_a` minus that of `values_b`."""
    resampling = resampling or make_unclustered_plan(len(values_a))
    return estimate_differences(make_score_metric(values_a), make_score_metric(values_b), resampling)["score"]


def test_interval_matches_scipy():
    values = np.random.default_rng(0).beta(0.5, 0.8, 400)
    actual = estimate_mean(values)
    expected = stats.bootstrap([values], np.mean, method="percentile", rng=np.random.default_rng(1))
    assert (actual["low"], actual["high"]) == pytest.approx(expected.confidence_interval, abs=0.003)


@pytest.mark.parametrize(("example_count", "correct_count"), [(1, 1), (1, 0), (10, 10), (300, 0)])
def test_perfect_or_zero_score_has_exact_binomial_interval(example_count, correct_count):
    actual = estimate_mean(np.arange(example_count) < correct_count)
    expected = stats.binomtest(correct_count, example_count).proportion_ci()
    assert (actual["low"], actual["high"]) == pytest.approx(expected)


def test_duplicating_records_within_patients_does_not_narrow_interval():
    values = np.random.default_rng(0).random(50)
    resampling = ResamplingPlan.from_records([{"patient": f"p{index % 50}"} for index in range(500)])
    assert estimate_mean(np.tile(values, 10), resampling) == pytest.approx(estimate_mean(values))


def test_records_without_patient_are_separate_clusters():
    references = [{"patient": ""}, {"patient": ""}, {"patient": "1", "group": "a"}, {"patient": "1"}, {"group": "1"}]
    assert ResamplingPlan.from_records(references).clusters.tolist() == [0, 1, 2, 2, 3]


@given(st.lists(st.tuples(st.floats(0, 1), st.integers(0, 4)), min_size=1, max_size=12))
def test_interval_contains_value_and_stays_in_range(rows):
    values, clusters = np.array(rows).T
    estimate = estimate_mean(values, ResamplingPlan(clusters))
    assert 0 <= estimate["low"] <= estimate["value"] <= estimate["high"] <= 1 + 1e-12


def test_p_value_matches_mcnemar_test():
    values_a, values_b = np.repeat([[1, 0], [0, 1], [1, 1]], [18, 8, 74], axis=0).T
    estimate = estimate_mean_difference(values_a, values_b)
    assert estimate["value"] == pytest.approx(0.1)
    assert estimate["p_value"] == pytest.approx(stats.binomtest(18, 26).pvalue, abs=0.015)


def test_identical_systems_have_zero_difference():
    values = np.random.default_rng(0).random(40)
    estimate = estimate_mean_difference(values, values)
    assert estimate["value"] == 0
    assert estimate["p_value"] == 1


def test_seed_summary_has_mean_standard_deviation_and_welch_p_value():
    values_a, values_b = np.split(np.random.default_rng(0).random((7, 30)), [3])  # [seeds, examples]
    metrics_a = [make_score_metric(values) for values in values_a]
    metrics_b = [make_score_metric(values) for values in values_b]
    result = compare_systems(metrics_a, metrics_b, make_unclustered_plan(30))["score"]
    assert result["difference"] == pytest.approx(values_a.mean() - values_b.mean())
    assert result["seeds"]["a"] == pytest.approx({"n": 3, "mean": values_a.mean(), "sd": stats.tstd(values_a.mean(1))})
    expected = stats.ttest_ind(values_a.mean(1), values_b.mean(1), equal_var=False)
    assert result["seeds"]["p_value"] == pytest.approx(expected.pvalue)


def simulate_skewed_mean(rng):
    return estimate_mean(rng.beta(0.3, 0.7, 100))


def simulate_clustered_accuracy(rng):
    patient_ids = np.repeat(np.arange(30), rng.integers(1, 12, 30))
    is_correct = rng.random(len(patient_ids)) < rng.beta(2, 1, 30)[patient_ids]
    return estimate_mean(is_correct, ResamplingPlan(patient_ids))


def simulate_macro_f1(rng):
    expected = rng.integers(3, size=150)
    predicted = (expected + rng.choice(3, 150, p=[0.7, 0.15, 0.15])) % 3
    metric = make_classification_metric(predicted, expected, class_count=3)
    return estimate_intervals(metric, make_unclustered_plan(150))["macro_f1"]


def simulate_pearson(rng):
    x, y = rng.multivariate_normal([2.5, 2.5], [[1, 0.8], [0.8, 1]], 100).T
    return estimate_intervals(make_correlation_metric(x, y), make_unclustered_plan(100))["pearson"]


def simulate_paired_difference(rng):
    difficulty = rng.random(100)
    is_correct_a = difficulty + 0.2 * rng.random(100) < 0.8
    is_correct_b = difficulty + 0.2 * rng.random(100) < 0.7
    return estimate_mean_difference(is_correct_a, is_correct_b)


@parametrize_simulation_size
@pytest.mark.parametrize(
    ("simulate", "population_value"),
    [
        (simulate_skewed_mean, 0.3),
        (simulate_clustered_accuracy, 2 / 3),
        (simulate_macro_f1, 0.7),
        (simulate_pearson, 0.8),
        (simulate_paired_difference, 0.1),
    ],
)
def test_interval_coverage_is_95_percent(simulate, population_value, trial_count, tolerance):
    rng = np.random.default_rng(0)
    estimates = [simulate(rng) for _ in range(trial_count)]
    coverage = np.mean([estimate["low"] <= population_value <= estimate["high"] for estimate in estimates])
    print(f"{simulate.__name__}: {coverage:.1%}")
    assert coverage == pytest.approx(0.95, abs=tolerance)


@parametrize_simulation_size
def test_false_positive_rate_is_5_percent_with_patient_effects(trial_count, tolerance):
    rng = np.random.default_rng(0)
    resampling = ResamplingPlan(np.repeat(np.arange(30), 5))

    def sample_scores():
        patient_effects = np.repeat(rng.random(30), 5)
        return patient_effects + 0.1 * rng.random(150)

    estimates = [estimate_mean_difference(sample_scores(), sample_scores(), resampling) for _ in range(trial_count)]
    false_positive_rate = np.mean([estimate["p_value"] < 0.05 for estimate in estimates])
    print(f"false positive rate: {false_positive_rate:.1%}")
    assert false_positive_rate == pytest.approx(0.05, abs=tolerance)
