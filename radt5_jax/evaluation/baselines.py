"""Trivial baselines: predictions that are fitted on the training records and need no model."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from radt5_jax.data.words import get_input_text, split_words
from radt5_jax.evaluation.teacher_agreement import ALL_BLANK
from radt5_jax.tasks import Record, Task

MAX_EXACT_PAIR_COUNT = 100_000_000  # With more pairs of a reference and a training record, the search is approximate.


def predict_baselines(task: Task, references: Sequence[Record], train: Sequence[Record]) -> dict[str, list]:
    """Returns each baseline's predictions for `references`, by baseline name. Baselines are fitted on `train` only."""
    train_targets = [record[task.target] for record in train]
    inputs = [get_input_text(task, record) for record in references]
    predictions: dict[str, list] = {}
    if task.slots:
        predictions["all_blank"] = [ALL_BLANK] * len(references)
    elif not task.labels:
        predictions["commonest_target"] = [_find_most_common_text(train_targets)] * len(references)
        predictions["copy_input"] = inputs
    elif not task.is_numeric:  # The correlation of a constant prediction is undefined.
        majority_label, _ = Counter(train_targets).most_common(1)[0]
        predictions["majority_class"] = [majority_label] * len(references)

    if task.labels and len(task.input_fields) == 2:
        predictions["word_overlap"] = _predict_from_word_overlap(task, references, train)
    else:
        train_inputs = [get_input_text(task, record) for record in train]
        neighbor_indices = _find_neighbor_indices(inputs, train_inputs)
        predictions["nearest_neighbour"] = [train_targets[index] for index in neighbor_indices]
    return predictions


def _find_neighbor_indices(queries: Sequence[str], corpus: Sequence[str]) -> list[int]:
    """Returns the index in `corpus` of the text nearest to each of `queries`, or 0 if no text has a common word."""
    from radt5_jax.data.similarity import ApproximateSearch, find_nearest_indices  # scikit-learn is slow to import.

    if len(queries) * len(corpus) <= MAX_EXACT_PAIR_COUNT:
        return find_nearest_indices(queries, corpus).tolist()
    results = ApproximateSearch(corpus).find_neighbors(queries, [1] * len(queries))
    return [neighbors.indices[0] if neighbors.indices else 0 for neighbors in results]


def _find_most_common_text(texts: Sequence[str]) -> str:
    """Returns the first occurrence of the most frequent text, ignoring case and punctuation."""
    normalized_texts = [" ".join(split_words(text)) for text in texts]
    most_common_text, _ = Counter(normalized_texts).most_common(1)[0]
    return texts[normalized_texts.index(most_common_text)]


def _predict_from_word_overlap(task: Task, references: Sequence[Record], train: Sequence[Record]) -> list:
    """Predicts from the Jaccard index of the two inputs: by linear regression, or by thresholds for classes."""
    from sklearn.linear_model import LinearRegression
    from sklearn.tree import DecisionTreeClassifier

    if task.is_numeric:
        estimator = LinearRegression()
    else:
        estimator = DecisionTreeClassifier(max_leaf_nodes=max(2, len(task.labels)), random_state=0)
    estimator.fit(_compute_jaccard_features(task, train), [record[task.target] for record in train])
    return estimator.predict(_compute_jaccard_features(task, references)).tolist()


def _compute_jaccard_features(task: Task, records: Sequence[Record]) -> np.ndarray:
    """Returns the Jaccard index of the word sets of each record's two inputs, as [records, 1]."""
    features = []
    for record in records:
        first_words, second_words = (set(split_words(record[field])) for field in task.input_fields)
        features.append([len(first_words & second_words) / max(1, len(first_words | second_words))])
    return np.array(features)
