"""`radt5 export`: writes a model directory that transformers loads, or an adapter that PEFT loads."""

from collections.abc import Sequence
from contextlib import ExitStack

from etils import epath

from radt5_jax.artifacts.formats import DIGESTS_FILE, EXPORT_MANIFEST, RETRIEVAL_INDEX_FILE, DirectoryKind
from radt5_jax.config.runtime import Runtime
from radt5_jax.config.schema import PredictConfig, apply_overrides
from radt5_jax.console import log_info
from radt5_jax.distributed import devices, multihost
from radt5_jax.distributed.sharding import Partitioner
from radt5_jax.errors import UserError
from radt5_jax.inference.adapter_export import AdapterExport
from radt5_jax.inference.export import write_export, write_export_metadata
from radt5_jax.inference.loading import open_model
from radt5_jax.inference.source import attach_task_heads
from radt5_jax.models.peft_adapter import ADAPTER_CONFIG_FILE
from radt5_jax.outputs.directories import OutputDirectory
from radt5_jax.outputs.validation import ReplacePolicy
from radt5_jax.pipeline.model_card.card import write_model_card
from radt5_jax.storage import PathLike
from radt5_jax.tasks import get_task

_CONFIG_FILE = "config.json"
# Every file that an export can have. Other files in its directory are retained.
_EXPORT_PATTERNS = (
    _CONFIG_FILE,
    ADAPTER_CONFIG_FILE,
    DIGESTS_FILE,
    EXPORT_MANIFEST,
    RETRIEVAL_INDEX_FILE,
    "README.md",
    "adapter_model.safetensors",
    "generation_config.json",
    "model*.safetensors*",
    "spiece.model",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.txt",
)


def export(
    model: PathLike,
    *,
    out: PathLike,
    task: str = "summarize",
    overrides: Sequence[str] = (),
    with_reports: bool = False,
    adapter: bool = False,
    base: PathLike | None = None,
    overwrite: bool = False,
    runtime: Runtime | None = None,
) -> epath.Path:
    """Writes `model` to the directory `out`, and returns its absolute path. A run exports its best stage for `task`.

    The training reports that a model retrieves examples from are patient text, and are included only if
    `with_reports` is set. With `adapter`, a LoRA stage is not merged, but written as a PEFT adapter of `base`, which
    defaults to the run's initial model.

    Raises UserError if `out` is `model`, or if it is neither empty nor an unedited export and `overwrite` is false.
    """
    if base and not adapter:
        raise UserError(f"--base {base} requires --adapter")
    all_devices = devices.initialize_devices(runtime or Runtime())
    with multihost.synchronize_processes():
        index_path = apply_overrides(PredictConfig(), [item for item in overrides if item.startswith("index=")]).index
        policy = ReplacePolicy("radt5 export", [model, base, index_path], overwrite)
        output = OutputDirectory(out, policy, patterns=_EXPORT_PATTERNS, kind=DirectoryKind.EXPORT)
        source = open_model(str(model), task).apply_overrides(overrides)
        task_spec = get_task(task, source.settings.all_tasks)
        source.validate_task(task_spec)
        source = attach_task_heads(source, [task_spec], seed=0)
        if with_reports and not source.settings.context.examples:
            raise UserError(f"--with-reports requires a model that retrieves examples, and {source.name} does not")
        retrieval_index = source.load_retrieval_index() if with_reports else None

    log_info(f"model: {source.name}")
    if retrieval_index:
        log_info(
            f"{RETRIEVAL_INDEX_FILE} contains the text of {len(retrieval_index.records):,} reports: "
            "restrict access to the export as you do to the data"
        )
    elif source.settings.context.examples:
        log_info("the export omits the training reports that this model retrieves from; predict with index=FILE")
    partitioner = Partitioner.from_devices(all_devices, source.settings.mesh)
    adapter_export = AdapterExport.from_source(source, str(base) if base else None, partitioner) if adapter else None
    params = {} if adapter else source.load_params(partitioner)
    last_file = ADAPTER_CONFIG_FILE if adapter else _CONFIG_FILE
    with ExitStack() as stack:
        directory = None
        with multihost.synchronize_processes():
            if multihost.is_primary_process():
                directory = stack.enter_context(output.stage_files(last_file=last_file))
        if adapter_export is None:
            write_export(source, params, directory, retrieval_index)
        with multihost.synchronize_processes():
            if adapter_export and directory:
                adapter_export.write_files(directory, task)
                write_export_metadata(source, directory, retrieval_index)
            elif directory:
                write_model_card(directory, source, task)
            stack.close()
    return output.path
