"""Prediction with a saved ensemble."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from etils import epath

from radt5_jax.artifacts.formats import ENSEMBLE_MANIFEST, VALIDATION_PREDICTIONS_FILE, read_manifest
from radt5_jax.config.runtime import Runtime
from radt5_jax.config.schema import ConfigSection, apply_overrides
from radt5_jax.ensembles.combining import FittedEnsemble
from radt5_jax.ensembles.members import Member, resolve_ensemble_task
from radt5_jax.ensembles.stacking import ValidationPredictions, fit_ensemble_methods
from radt5_jax.errors import UserError
from radt5_jax.storage import resolve_relative_path
from radt5_jax.tasks import Record, Task


class _EnsembleSettings(ConfigSection):
    """The settings that `radt5 predict` can override for an ensemble."""

    method: str


@dataclass(frozen=True)
class SavedEnsemble:
    """An ensemble directory that `radt5 ensemble` wrote."""

    directory: epath.Path
    manifest: dict[str, Any]
    members: list[Member]
    task: Task

    @classmethod
    def from_directory(cls, directory: epath.Path, task_name: str) -> Self:
        """Reads the manifest in `directory`. Raises UserError if it is invalid or its task is not `task_name`."""
        manifest = read_manifest(directory / ENSEMBLE_MANIFEST)
        if manifest["task"] != task_name:
            raise UserError(f"{directory} is an ensemble for {manifest['task']}, not for {task_name}")
        members = [Member(resolve_relative_path(directory, entry["model"])) for entry in manifest["members"]]
        return cls(directory, manifest, members, resolve_ensemble_task(task_name, members))

    def predict(self, records: Sequence[Record], overrides: Sequence[str], runtime: Runtime) -> list[Record]:
        """Returns a prediction for each of `records`, by the selected method unless `overrides` has `method=NAME`.

        Raises UserError if the method is unknown, or if a member that it uses is missing or was retrained.
        """
        method_name = apply_overrides(_EnsembleSettings(method=self.manifest["chosen"]), overrides).method
        if method_name not in self.manifest["methods"]:
            method_names = ", ".join(self.manifest["methods"])
            raise UserError(f"{self.directory} has no method {method_name!r}; it has {method_names}")
        ensemble = self._refit_methods(runtime)
        member_indices = ensemble.get_member_indices(method_name)
        self._validate_members(member_indices)

        member_probabilities = np.zeros((len(records), len(self.members), len(self.task.labels)))
        for index in member_indices:
            member_probabilities[:, index] = self.members[index].predict_probabilities(self.task, records, runtime)
        probabilities = ensemble.combine_probabilities(method_name, member_probabilities, records)
        return ensemble.make_predictions(probabilities, records)

    def _refit_methods(self, runtime: Runtime) -> FittedEnsemble:
        """Refitting from the saved probabilities is fast, and avoids storing pickled estimators."""
        validation = ValidationPredictions.from_file(self.directory / VALIDATION_PREDICTIONS_FILE)
        methods = fit_ensemble_methods(validation, self.manifest["cutoff"], self.manifest["seed"])
        return FittedEnsemble(self.directory, self.task, methods, runtime)

    def _validate_members(self, member_indices: list[int]) -> None:
        for index in member_indices:
            member = self.members[index]
            if member.compute_fingerprint() != self.manifest["members"][index]["identity"]:
                raise UserError(f"{member.model} is missing or was retrained after {self.directory} was fitted")
