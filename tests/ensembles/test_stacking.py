"""Averaging and stacking, on simulated member probabilities."""

import numpy as np
import pytest
from etils import epath
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.ensemble import StackingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier

from radt5_jax.ensembles.stacking import ValidationPredictions, cross_validate, fit_ensemble_methods, prune_members
from radt5_jax.storage import read_arrays

# By label count: each method's first probability for the simulated queries, from the code that wrote format 1.
FORMAT_1_PROBABILITIES = {
    2: {
        "knn": 0.6666667,
        "svm": 0.7855166,
        "nb": 0.9717676,
        "knn_lr": 0.6144933,
        "knn_svm_nb_lr": 0.7788665,
        "svm_lr": 0.7307319,
    },
    3: {
        "knn": 0.2444444,
        "svm": 0.1329146,
        "nb": 0.0753193,
        "knn_lr": 0.2589562,
        "knn_svm_nb_lr": 0.1807446,
        "svm_lr": 0.2045615,
    },
}


def simulate_predictions(margins, group_count=100, seed=0, label_count=3):
    """Each member's logits are noise plus its margin on the correct label. Each group has three examples."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(label_count, size=3 * group_count)
    noise = rng.normal(size=(len(labels), len(margins), label_count))
    signal = np.eye(label_count)[labels][:, None] * np.array(margins)[:, None]
    return ValidationPredictions(softmax(noise + signal, axis=-1), labels, np.arange(len(labels)) // 3)


def compute_cross_validated_accuracies(validation):
    out_of_fold = cross_validate(validation, cutoff=0, seed=0)
    return {name: (probabilities.argmax(1) == validation.labels).mean() for name, probabilities in out_of_fold.items()}


def test_stacking_exploits_anticorrelated_members_that_ruin_the_average():
    accuracy = compute_cross_validated_accuracies(simulate_predictions([1.2, 1.2, -1.5, -1.5]))
    assert accuracy["average"] < 0.4 < accuracy["best_single"] < accuracy["drop_out_average"]
    assert accuracy["drop_out_average"] < accuracy["knn_svm_nb_lr"] - 0.05


def test_shuffled_labels_give_random_accuracy_when_groups_hold_duplicates():
    """If a fold split a group, KNN would find each example's duplicates and score near 1."""
    validation = simulate_predictions([2, 2, 2], group_count=50)
    shuffled_labels = np.random.default_rng(1).permutation(validation.labels)
    originals = ValidationPredictions(validation.probabilities, shuffled_labels, np.arange(150))
    duplicated = originals.select_examples(np.repeat(np.arange(150), 4))
    for accuracy in compute_cross_validated_accuracies(duplicated).values():
        assert abs(accuracy - 1 / 3) < 0.11


def test_knn_lr_matches_a_plain_stacking_classifier():
    validation = simulate_predictions([1, 0.5, 0.8])
    queries = simulate_predictions([1, 0.5, 0.8], seed=1).probabilities
    features = validation.probabilities.reshape(300, -1)
    folds = validation.make_folds(0)
    search = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [3, 5, 9, 15, 25, 45]}, cv=folds)
    search.fit(features, validation.labels)
    stack = StackingClassifier([("knn", search.best_estimator_)], LogisticRegression(), cv=folds)
    expected = stack.fit(features, validation.labels).predict_proba(queries.reshape(300, -1))
    actual = fit_ensemble_methods(validation, cutoff=0, seed=0)["knn_lr"](queries)
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


@pytest.mark.parametrize("label_count", [2, 3])
def test_refitted_methods_match_the_stored_format(label_count):
    """A saved ensemble is refitted on load, so its predictions change if these values do."""
    validation = simulate_predictions([1, 0.5, 0.8], group_count=30, label_count=label_count)
    queries = simulate_predictions([1, 0.5, 0.8], group_count=30, seed=1, label_count=label_count).probabilities
    methods = fit_ensemble_methods(validation, cutoff=0, seed=0)
    expected = FORMAT_1_PROBABILITIES[label_count]
    assert list(methods) == ["best_single", "average", "drop_out_average", *expected]
    assert {name: methods[name](queries)[0, 0] for name in expected} == pytest.approx(expected, abs=1e-5)


def test_validation_predictions_round_trip_under_their_stored_keys(tmp_path):
    validation = simulate_predictions([1, 2], group_count=2)
    path = epath.Path(tmp_path) / "predictions.safetensors"
    validation.save(path)
    assert set(read_arrays(path)) == {"chances", "gold", "groups"}
    np.testing.assert_equal(vars(ValidationPredictions.from_file(path)), vars(validation))


@given(st.lists(st.floats(-1, 2), min_size=1, max_size=7), st.integers(0, 9))
def test_pruning_never_lowers_accuracy_and_stops_at_a_local_optimum(margins, seed):
    validation = simulate_predictions(margins, group_count=20, seed=seed)
    all_indices = list(range(len(margins)))
    retained_indices = prune_members(validation, all_indices, seed)
    accuracy = validation.compute_average_accuracy(retained_indices)
    assert accuracy >= validation.compute_average_accuracy(all_indices)
    for removed_index in retained_indices:
        if remaining_indices := [index for index in retained_indices if index != removed_index]:
            assert validation.compute_average_accuracy(remaining_indices) <= accuracy


def test_cutoff_excludes_weak_members_from_every_method():
    methods = fit_ensemble_methods(simulate_predictions([2, 0, 2.5]), cutoff=0.6, seed=0)
    assert methods["average"].member_indices == methods["svm_lr"].member_indices == [0, 2]
    assert all(1 not in method.member_indices for method in methods.values())
