"""Fits an ensemble on dev, scores it on test, and saves it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from etils import epath

from radt5_jax.artifacts.formats import ENSEMBLE_MANIFEST, VALIDATION_PREDICTIONS_FILE, write_manifest
from radt5_jax.artifacts.runs import get_predictions_path
from radt5_jax.config.runtime import Runtime
from radt5_jax.ensembles.accuracy import compare_with_best_single, estimate_accuracy
from radt5_jax.ensembles.combining import FittedEnsemble
from radt5_jax.ensembles.dataset import EnsembleDataset
from radt5_jax.ensembles.members import Member
from radt5_jax.ensembles.stacked_bert import STACKED_BERT, StackedBert
from radt5_jax.ensembles.stacking import (
    BEST_SINGLE,
    ValidationPredictions,
    cross_validate,
    fit_ensemble_methods,
)
from radt5_jax.errors import UserError
from radt5_jax.evaluation.bootstrap import Estimate, ResamplingPlan
from radt5_jax.outputs.directories import OutputDirectory
from radt5_jax.storage import make_relative_path, write_records


def fit_ensemble(
    dataset: EnsembleDataset,
    output: OutputDirectory,
    *,
    cutoff: float,
    use_stacked_bert: bool,
    seed: int,
    runtime: Runtime,
) -> dict[str, Any]:
    """Fits and scores every method on `dataset`, saves the ensemble to `output`, and returns its manifest.

    The method with the best cross-validated dev accuracy is selected. The reported dev accuracy omits the files that
    selected a member's checkpoint. Raises UserError if dev is too small, or if no member's dev accuracy reaches
    `cutoff`.
    """
    validation = dataset.make_validation_predictions()
    best_accuracy = validation.member_accuracies.max()
    if best_accuracy < cutoff:
        raise UserError(f"no member reaches --cutoff {cutoff}; the best dev accuracy is {best_accuracy:.3f}")
    stacked_bert = None
    if use_stacked_bert:
        stacked_bert = StackedBert.from_members(dataset.members, dataset.task, dataset.dev_records, validation, runtime)
    out_of_fold = cross_validate(validation, cutoff, seed, stacked_bert.predict_fold if stacked_bert else None)
    selected_method = _select_method(out_of_fold, validation.labels)
    selection_files = dataset.list_selection_files()
    is_unbiased = np.array(
        [file not in selection_files for file in dataset.list_files("dev") for _ in dataset.records[file]]
    )
    dev_accuracies = _estimate_dev_accuracies(out_of_fold, validation, is_unbiased, seed)
    methods = fit_ensemble_methods(validation, cutoff, seed)

    with output.stage_files(last_file=ENSEMBLE_MANIFEST) as staging_directory:
        directory = epath.Path(staging_directory)
        validation.save(directory / VALIDATION_PREDICTIONS_FILE)
        if stacked_bert:
            stacked_bert.train(np.arange(len(validation.labels)), methods, directory / STACKED_BERT)
        ensemble = FittedEnsemble(directory, dataset.task, methods, runtime)
        test_scores = _evaluate_test_files(ensemble, dataset, list(dev_accuracies), selected_method, seed)
        manifest = {
            "task": dataset.task.name,
            "cutoff": cutoff,
            "seed": seed,
            "chosen": selected_method,
            "selection_files": [file.key for file in selection_files],
            "members": _describe_members(dataset.members, validation, cutoff, output.path),
            "methods": _describe_methods(ensemble, dev_accuracies, test_scores),
        }
        return write_manifest(directory / ENSEMBLE_MANIFEST, manifest)


def _estimate_dev_accuracies(
    out_of_fold: Mapping[str, np.ndarray], validation: ValidationPredictions, mask: np.ndarray, seed: int
) -> dict[str, Estimate]:
    """Returns the cross-validated accuracy of each method on the examples in `mask`. It is undefined without any."""
    if not mask.any():
        return {name: dict.fromkeys(("value", "low", "high")) for name in out_of_fold}
    plan = ResamplingPlan(validation.groups[mask], seed=seed)
    return {
        name: estimate_accuracy(probabilities[mask], validation.labels[mask], plan)
        for name, probabilities in out_of_fold.items()
    }


def _select_method(out_of_fold: Mapping[str, np.ndarray], labels: np.ndarray) -> str:
    """Returns the most accurate method other than the single-member baseline. A tie selects the simpler method."""
    method_names = [name for name in out_of_fold if name != BEST_SINGLE]
    return max(method_names, key=lambda name: (out_of_fold[name].argmax(axis=1) == labels).sum())


def _evaluate_test_files(
    ensemble: FittedEnsemble, dataset: EnsembleDataset, method_names: Sequence[str], selected_method: str, seed: int
) -> dict[str, dict[str, Any]]:
    """Returns the test scores by file key and method, and writes the predictions of `selected_method`."""
    scores = {}
    for file in dataset.list_files("test"):
        records = dataset.records[file]
        probabilities = {
            name: ensemble.combine_probabilities(name, dataset.probabilities[file], records) for name in method_names
        }
        plan = ResamplingPlan.from_records(records, seed)
        scores[file.key] = compare_with_best_single(probabilities, dataset.parse_labels(records), plan)
        predictions = ensemble.make_predictions(probabilities[selected_method], records)
        write_records(get_predictions_path(ensemble.directory, file.key), predictions)
    return scores


def _describe_members(
    members: Sequence[Member], validation: ValidationPredictions, cutoff: float, ensemble_directory: epath.Path
) -> list[dict[str, Any]]:
    return [
        {
            "name": member.name,
            "model": make_relative_path(ensemble_directory, member.model),
            "identity": member.compute_fingerprint(),
            "dev": accuracy,
            "kept": accuracy >= cutoff,
        }
        for member, accuracy in zip(members, validation.member_accuracies.tolist(), strict=True)
    ]


def _describe_methods(
    ensemble: FittedEnsemble, dev_accuracies: Mapping[str, Estimate], test_scores: Mapping[str, Mapping[str, Any]]
) -> dict[str, Any]:
    return {
        name: {
            "members": len(ensemble.get_member_indices(name)),
            "dev": dev_accuracy,
            "test": {file_key: scores[name] for file_key, scores in test_scores.items()},
        }
        for name, dev_accuracy in dev_accuracies.items()
    }
