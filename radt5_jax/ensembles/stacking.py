"""Averaging and stacking of member probabilities. Shapes: N examples, M members, K labels.

A saved ensemble is refitted when it is loaded, so a change to the fitted values here changes stored ensembles too.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from etils import epath
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedGroupKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC

from radt5_jax.storage import read_arrays, write_arrays

FOLD_COUNT = 5

# Method names, as stored in `ensemble.json`.
BEST_SINGLE = "best_single"
AVERAGE = "average"
DROP_OUT_AVERAGE = "drop_out_average"

# Each base estimator with its hyperparameter grid.
_BASE_ESTIMATORS: dict[str, tuple[BaseEstimator, dict[str, list]]] = {
    "knn": (KNeighborsClassifier(), {"n_neighbors": [3, 5, 9, 15, 25, 45]}),
    "svm": (LinearSVC(dual=False), {"C": [0.01, 0.1, 1.0, 10.0]}),
    "nb": (GaussianNB(), {"var_smoothing": [1e-9, 1e-2, 1e-1, 1.0]}),
}
# The base estimators that each method stacks under a logistic regression.
_STACKS = {"knn_lr": ("knn",), "knn_svm_nb_lr": ("knn", "svm", "nb"), "svm_lr": ("svm",)}

Fold = tuple[np.ndarray, np.ndarray]  # Training indices and test indices.


@dataclass(frozen=True)
class ValidationPredictions:
    """Each member's probabilities for labeled examples that no member was trained on."""

    probabilities: np.ndarray  # float[N, M, K]
    labels: np.ndarray  # int[N]
    groups: np.ndarray  # int[N]. Examples of one group are always in the same fold.

    @classmethod
    def from_file(cls, path: epath.Path) -> Self:
        """Reads the file that `save` wrote to `path`."""
        arrays = read_arrays(path)
        return cls(arrays["chances"], arrays["gold"], arrays["groups"])

    def save(self, path: epath.Path) -> None:
        """Writes the arrays to `path`. The keys are part of the stored format."""
        write_arrays(path, {"chances": self.probabilities, "gold": self.labels, "groups": self.groups})

    @property
    def member_accuracies(self) -> np.ndarray:
        """The accuracy of each member, float[M]."""
        return (self.probabilities.argmax(axis=2) == self.labels[:, None]).mean(axis=0)

    def select_examples(self, indices: np.ndarray) -> "ValidationPredictions":
        """Returns the predictions for the examples at `indices`."""
        return ValidationPredictions(self.probabilities[indices], self.labels[indices], self.groups[indices])

    def select_members(self, member_indices: list[int]) -> "ValidationPredictions":
        """Returns the predictions of the members at `member_indices`."""
        return ValidationPredictions(self.probabilities[:, member_indices], self.labels, self.groups)

    def make_folds(self, seed: int) -> list[Fold]:
        """Returns the grouped cross-validation folds for `seed`."""
        return _make_grouped_folds(self.labels, self.groups, seed)

    def compute_average_accuracy(self, member_indices: list[int]) -> float:
        """Returns the accuracy of the mean probabilities of the members at `member_indices`."""
        predictions = self.probabilities[:, member_indices].mean(axis=1).argmax(axis=1)
        return float((predictions == self.labels).mean())


@dataclass(frozen=True)
class EnsembleMethod:
    """A fitted function from member probabilities to ensemble probabilities."""

    member_indices: list[int]  # The probabilities of other members are ignored.
    classifier: Any = None  # A fitted scikit-learn classifier. Without one, the members are averaged.

    def __call__(self, probabilities: np.ndarray) -> np.ndarray:
        """Returns ensemble probabilities [N, K] for member `probabilities` [N, M, K]."""
        selected = probabilities[:, self.member_indices]
        if self.classifier is None:
            return selected.mean(axis=1)
        # The classifier has no column for a label that was absent from its training examples.
        combined = np.zeros((len(selected), selected.shape[2]))
        combined[:, self.classifier.classes_] = self.classifier.predict_proba(_flatten_members(selected))
        return combined


# Maps a fold, and the methods fitted on its training examples, to more methods' probabilities for its test examples.
FoldPredictor = Callable[[Fold, Mapping[str, EnsembleMethod]], dict[str, np.ndarray]]


def fit_ensemble_methods(validation: ValidationPredictions, cutoff: float, seed: int) -> dict[str, EnsembleMethod]:
    """Returns every method by name, simplest first, fitted on `validation`.

    The methods use the members whose accuracy is at least `cutoff`, or the best member if there is none.
    """
    accuracies = validation.member_accuracies
    best_index = int(accuracies.argmax())
    member_indices = np.flatnonzero(accuracies >= cutoff).tolist() or [best_index]
    methods = {
        BEST_SINGLE: EnsembleMethod([best_index]),
        AVERAGE: EnsembleMethod(member_indices),
        DROP_OUT_AVERAGE: EnsembleMethod(prune_members(validation, member_indices, seed)),
    }
    for name, classifier in _fit_classifiers(validation.select_members(member_indices), seed).items():
        methods[name] = EnsembleMethod(member_indices, classifier)
    return methods


def cross_validate(
    validation: ValidationPredictions, cutoff: float, seed: int, extra_predictor: FoldPredictor | None = None
) -> dict[str, np.ndarray]:
    """Returns each method's out-of-fold probabilities [N, K] for `validation`. `extra_predictor` adds methods.

    Member selection and hyperparameter search are repeated in each fold, so neither sees the fold's test examples.
    """
    out_of_fold: dict[str, np.ndarray] = {}
    for fold in validation.make_folds(seed):
        train_indices, test_indices = fold
        methods = fit_ensemble_methods(validation.select_examples(train_indices), cutoff, seed)
        fold_probabilities = {name: method(validation.probabilities[test_indices]) for name, method in methods.items()}
        if extra_predictor:
            fold_probabilities |= extra_predictor(fold, methods)
        for name, probabilities in fold_probabilities.items():
            if name not in out_of_fold:
                out_of_fold[name] = np.zeros_like(validation.probabilities[:, 0])
            out_of_fold[name][test_indices] = probabilities
    return out_of_fold


def prune_members(validation: ValidationPredictions, member_indices: list[int], seed: int) -> list[int]:
    """Returns the subset of `member_indices` that the drop-out average uses, found by backward elimination.

    Members are tried in random order. One is removed only if that raises the accuracy, until no removal does.
    """
    rng = np.random.default_rng(seed)
    while len(member_indices) > 1:
        accuracy = validation.compute_average_accuracy(member_indices)
        for removed_index in rng.permutation(member_indices):
            remaining_indices = [index for index in member_indices if index != removed_index]
            if validation.compute_average_accuracy(remaining_indices) > accuracy:
                member_indices = remaining_indices
                break
        else:
            break
    return member_indices


class _GroupCalibratedClassifier(ClassifierMixin, BaseEstimator):
    """Calibrates `estimator` on grouped folds of whichever examples it is fitted on.

    CalibratedClassifierCV does not pass `groups` to its splitter when `ensemble=False`, so it gets explicit folds.
    """

    __metadata_request__fit: ClassVar = {"groups": True}

    def __init__(self, estimator: BaseEstimator, seed: int) -> None:
        self.estimator = estimator
        self.seed = seed

    def fit(self, X: np.ndarray, y: np.ndarray, groups: np.ndarray) -> Self:
        folds = _make_grouped_folds(y, groups, self.seed)
        self.classifier_ = CalibratedClassifierCV(self.estimator, cv=folds, ensemble=False).fit(X, y)
        self.classes_ = self.classifier_.classes_
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.classifier_.predict(X)

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return self.classifier_.predict_proba(X)


class _FinalClassifier(ClassifierMixin, BaseEstimator):
    """The last level of a stack: logistic regression on every base estimator's probability for every label.

    With two labels, StackingClassifier passes on only the second label's probability. The first is restored here,
    because saved ensembles were fitted on both, and the L2 penalty makes the result depend on the redundant column.
    """

    def fit(self, X: np.ndarray, y: np.ndarray, groups: np.ndarray | None = None) -> Self:
        """Ignores `groups`, which StackingClassifier passes to its final estimator without routing."""
        self.classes_ = np.unique(y)
        self.regression_ = LogisticRegression().fit(self._restore_first_label(X), y)
        return self

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return self.regression_.predict_proba(self._restore_first_label(X))

    def _restore_first_label(self, X: np.ndarray) -> np.ndarray:
        if len(self.classes_) != 2:
            return X
        return _flatten_members(np.stack([1 - X, X], axis=-1))


def _make_grouped_folds(labels: np.ndarray, groups: np.ndarray, seed: int) -> list[Fold]:
    """Returns stratified folds that keep each group together, omitting any fold without test examples."""
    splitter = StratifiedGroupKFold(FOLD_COUNT, shuffle=True, random_state=seed)
    folds = splitter.split(labels, labels, groups)
    return [(train_indices, test_indices) for train_indices, test_indices in folds if len(test_indices)]


def _fit_classifiers(validation: ValidationPredictions, seed: int) -> dict[str, Any]:
    """Returns the fitted base estimators and stacks, by method name."""
    features = _flatten_members(validation.probabilities)
    folds = validation.make_folds(seed)
    estimators = {name: _tune_estimator(name, features, validation.labels, folds) for name in _BASE_ESTIMATORS}
    # LinearSVC has no `predict_proba` until it is calibrated.
    estimators["svm"] = _GroupCalibratedClassifier(estimators["svm"], seed)

    base_classifiers: dict[str, Any] = {}
    stacks = {}
    # Metadata routing passes `groups` on to the calibration folds inside each stacking fold.
    with config_context(enable_metadata_routing=True):
        for name, estimator_names in _STACKS.items():
            stack = StackingClassifier(
                [(estimator_name, estimators[estimator_name]) for estimator_name in estimator_names],
                final_estimator=_FinalClassifier(),
                cv=folds,
                stack_method="predict_proba",
            )
            fit_params = {"groups": validation.groups} if "svm" in estimator_names else {}
            stacks[name] = stack.fit(features, validation.labels, **fit_params)
            base_classifiers.update(stack.named_estimators_)
    return base_classifiers | stacks


def _tune_estimator(name: str, features: np.ndarray, labels: np.ndarray, folds: list[Fold]) -> BaseEstimator:
    """Returns an unfitted copy of the base estimator `name`, with its best hyperparameters on `folds`."""
    estimator, grid = _BASE_ESTIMATORS[name]
    if name == "knn":
        max_neighbors = min(len(train_indices) for train_indices, _ in folds)
        grid = {"n_neighbors": [count for count in grid["n_neighbors"] if count <= max_neighbors]}
    search = GridSearchCV(estimator, grid, cv=folds, refit=False, error_score="raise").fit(features, labels)
    return clone(estimator).set_params(**search.best_params_)


def _flatten_members(probabilities: np.ndarray) -> np.ndarray:
    """Reshapes [N, M, K] to [N, M * K]."""
    return probabilities.reshape(len(probabilities), -1)
