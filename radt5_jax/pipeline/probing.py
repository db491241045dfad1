"""`radt5 probe`: fits small classifiers on the frozen embeddings of text pairs."""

from collections.abc import Sequence

from radt5_jax.config.runtime import Runtime
from radt5_jax.config.schema import MeshConfig, ProbeConfig, apply_overrides
from radt5_jax.distributed import devices
from radt5_jax.distributed.sharding import Partitioner
from radt5_jax.ensembles.probes.dataset import ProbeDataset
from radt5_jax.ensembles.probes.embeddings import Embedding
from radt5_jax.ensembles.probes.fitting import create_probe_outputs, fit_probes
from radt5_jax.ensembles.probes.heads import make_head
from radt5_jax.errors import UserError
from radt5_jax.evaluation.scores import Scores
from radt5_jax.outputs.validation import ReplacePolicy
from radt5_jax.storage import PathLike, get_absolute_path
from radt5_jax.tasks import get_task

DEFAULT_HEADS = ("logistic", "mlp")


def probe(
    data: PathLike,
    *,
    task: str,
    out: PathLike,
    embeddings: Sequence[str],
    heads: Sequence[str] = DEFAULT_HEADS,
    test: bool = True,
    overrides: Sequence[str] = (),
    overwrite: bool = False,
    runtime: Runtime | None = None,
) -> dict[str, dict[str, Scores]]:
    """Fits each of `heads` on each of `embeddings`, and saves each probe to a subdirectory of `out`.

    Returns the scores on the dev files in `data`, and on the test files if `test` is set, by probe name and file
    key. Raises UserError if `task` does not classify text pairs, if a spec or the data is invalid, or if a
    subdirectory is neither empty nor an unedited probe for `task` and `overwrite` is false.
    """
    config = apply_overrides(ProbeConfig(), overrides)
    task_spec = get_task(task)
    if len(task_spec.input_fields) != 2 or not task_spec.has_classes:
        raise UserError(f"a probe requires a task that classifies pairs of texts (nli, rqe or paraphrase), got {task}")
    classifiers = {spec: make_head(spec, config.seed) for spec in heads}
    first_device = devices.initialize_devices(runtime or Runtime())[:1]
    partitioner = Partitioner.from_devices(first_device, MeshConfig())
    parsed_embeddings = [Embedding.from_spec(spec) for spec in dict.fromkeys(embeddings)]
    policy = ReplacePolicy("radt5 probe", [data, *(embedding.origin for embedding in parsed_embeddings)], overwrite)
    outputs = create_probe_outputs(get_absolute_path(out), parsed_embeddings, heads, task, policy)

    splits = ("dev", "test") if test else ("dev",)
    use_infersent = any(embedding.kind == "infersent" for embedding in parsed_embeddings)
    dataset = ProbeDataset.from_directory(data, task_spec, config, splits, use_infersent=use_infersent)
    scores: dict[str, dict[str, Scores]] = {}
    for embedding in parsed_embeddings:
        scores |= fit_probes(dataset, embedding, classifiers, config, partitioner, outputs[embedding])
    return scores
