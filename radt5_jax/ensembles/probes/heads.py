"""Probe heads: classifiers over a pair of frozen vectors, fitted by scikit-learn and stored as plain arrays."""

import re
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from radt5_jax.errors import UserError

Weights = dict[str, np.ndarray]

_LOGISTIC_SPEC = re.compile(r"logistic(?::(?P<C>\d*\.?\d+))?")
_MLP_SPEC = re.compile(r"mlp(?::(?P<sizes>[1-9]\d{0,3}(?:,[1-9]\d{0,3})*))?")


def make_pair_features(u: Any, v: Any) -> Any:
    """Returns the concatenation (u, v, |u - v|, u * v) along the last axis, for NumPy or JAX arrays."""
    return u.__array_namespace__().concat([u, v, abs(u - v), u * v], axis=-1)


def make_head(spec: str, seed: int) -> Any:
    """Returns an unfitted scikit-learn classifier for `spec`: `logistic`, `logistic:C`, `mlp` or `mlp:SIZE,SIZE...`.

    Raises UserError for any other `spec`.
    """
    # Imported on demand, because prediction with a saved probe does not need scikit-learn.
    from sklearn.linear_model import LogisticRegression
    from sklearn.neural_network import MLPClassifier

    if match := _LOGISTIC_SPEC.fullmatch(spec):
        inverse_regularization = float(match["C"] or 1)
        if inverse_regularization > 0:
            return LogisticRegression(alpha=1 / inverse_regularization, max_iter=1000)
    if match := _MLP_SPEC.fullmatch(spec):
        hidden_sizes = [int(size) for size in (match["sizes"] or "50").split(",")]
        return MLPClassifier(hidden_sizes, batch_size=64, random_state=seed)
    raise UserError(f"unknown head {spec!r}; expected logistic, logistic:C, mlp, or hidden sizes as in mlp:200,50")


def fit_head(head: Any, features: np.ndarray, labels: np.ndarray) -> Weights:
    """Fits `head` on `features` and `labels`. Returns its layers as the float32 arrays `kernel/I` and `bias/I`."""
    from sklearn.exceptions import ConvergenceWarning

    if hasattr(head, "batch_size"):
        head.set_params(batch_size=min(head.batch_size, len(labels)))
    # If the solver reaches its iteration limit, the last iterate is good enough.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        head.fit(features, labels)

    if hasattr(head, "coef_"):
        layers = [(head.coef_.T, head.intercept_)]
    else:
        layers = list(zip(head.coefs_, head.intercepts_, strict=True))
    weights = {}
    for index, (kernel, bias) in enumerate(layers):
        weights[f"kernel/{index}"] = np.ascontiguousarray(kernel, np.float32)
        weights[f"bias/{index}"] = np.ascontiguousarray(bias, np.float32)
    return weights


def compute_head_logits(weights: Mapping[str, np.ndarray], features: np.ndarray) -> np.ndarray:
    """Returns logits [examples, labels] for `features`, from the `weights` that `fit_head` returned."""
    layer_count = sum(name.startswith("kernel/") for name in weights)
    activations = features
    for index in range(layer_count):
        if index > 0:
            activations = np.maximum(activations, 0)
        activations = activations @ weights[f"kernel/{index}"]
        activations += weights[f"bias/{index}"]
    if activations.shape[1] == 1:  # With two labels, scikit-learn fixes the first label's logit at 0.
        return np.pad(activations, ((0, 0), (1, 0)))
    return activations
