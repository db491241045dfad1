"""Cross-validates a saved ensemble's methods on shuffled dev labels, where accuracy above chance indicates leakage."""

import argparse
from dataclasses import replace

import numpy as np
from etils import epath

from radt5_jax.artifacts.formats import VALIDATION_PREDICTIONS_FILE
from radt5_jax.ensembles.stacking import ValidationPredictions, cross_validate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ensemble", type=epath.Path)
    parser.add_argument("--shuffles", type=int, default=5)
    arguments = parser.parse_args()
    predictions = ValidationPredictions.from_file(arguments.ensemble / VALIDATION_PREDICTIONS_FILE)
    accuracies_by_method: dict[str, list[float]] = {}
    for seed in range(arguments.shuffles):
        labels = np.random.default_rng(seed).permutation(predictions.labels)
        for method, probabilities in cross_validate(replace(predictions, labels=labels), 0, seed).items():
            accuracy = (probabilities.argmax(axis=1) == labels).mean()
            accuracies_by_method.setdefault(method, []).append(accuracy)
    print("label frequencies:", (np.bincount(predictions.labels) / len(predictions.labels)).round(3))
    for method, accuracies in accuracies_by_method.items():
        print(f"{method}: {np.mean(accuracies):.3f}, from {min(accuracies):.3f} to {max(accuracies):.3f}")


if __name__ == "__main__":
    main()
