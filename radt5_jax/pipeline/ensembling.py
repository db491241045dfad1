"""`radt5 ensemble`: combines the label probabilities of several models."""

from collections.abc import Mapping, Sequence
from typing import Any

from radt5_jax.artifacts.formats import (
    ENSEMBLE_MANIFEST,
    PREDICTIONS_DIRECTORY,
    VALIDATION_PREDICTIONS_FILE,
    DirectoryKind,
)
from radt5_jax.config.runtime import Runtime
from radt5_jax.ensembles.dataset import EnsembleDataset
from radt5_jax.ensembles.fitting import fit_ensemble
from radt5_jax.ensembles.members import open_members, resolve_ensemble_task
from radt5_jax.ensembles.stacked_bert import STACKED_BERT
from radt5_jax.errors import UserError
from radt5_jax.outputs.directories import OutputDirectory
from radt5_jax.outputs.validation import ReplacePolicy
from radt5_jax.storage import PathLike

_ENSEMBLE_PATTERNS = (
    ENSEMBLE_MANIFEST,
    VALIDATION_PREDICTIONS_FILE,
    f"{PREDICTIONS_DIRECTORY}/*.jsonl",
    f"{STACKED_BERT}/*",
)


def ensemble(
    members: Sequence[PathLike],
    *,
    task: str,
    data: PathLike,
    out: PathLike,
    cutoff: float = 0.0,
    second_level_bert: bool = False,
    seed: int = 0,
    columns: Mapping[str, str] | None = None,
    overwrite: bool = False,
    runtime: Runtime | None = None,
) -> dict[str, Any]:
    """Fits an ensemble of `members` on the dev files in `data`, scores it on the test files, and saves it to `out`.

    Members with a dev accuracy below `cutoff` are excluded. Returns the content of `out/ensemble.json`. Raises
    UserError if `out` is neither empty nor an unedited ensemble and `overwrite` is false, if there are fewer than two
    members, or if a member may have been trained on the dev or test records.
    """
    runtime = runtime or Runtime()
    opened_members = open_members(members, task)
    policy = ReplacePolicy("radt5 ensemble", [data, *members, *(member.model for member in opened_members)], overwrite)
    output = OutputDirectory(out, policy, patterns=_ENSEMBLE_PATTERNS, kind=DirectoryKind.ENSEMBLE)
    if len(opened_members) < 2:
        raise UserError(f"an ensemble requires at least 2 members, got {len(opened_members)}")
    task_spec = resolve_ensemble_task(task, opened_members)
    dataset = EnsembleDataset.from_directory(data, task_spec, opened_members, columns, runtime)
    return fit_ensemble(dataset, output, cutoff=cutoff, use_stacked_bert=second_level_bert, seed=seed, runtime=runtime)
