"""Writes a model directory that transformers loads."""

import json
from pathlib import Path

from etils import epath

from radt5_jax.artifacts.formats import EXPORT_MANIFEST, RETRIEVAL_INDEX_FILE, write_manifest
from radt5_jax.config.schema import DecodeConfig
from radt5_jax.data.lineage.digests import read_digests, write_digests
from radt5_jax.data.retrieval import RetrievalIndex
from radt5_jax.distributed import multihost
from radt5_jax.inference.source import ModelSource
from radt5_jax.models.params import Params
from radt5_jax.ragged import EOS, PAD
from radt5_jax.storage import write_records

_GENERATION_CONFIG_FILE = "generation_config.json"


def write_export(
    source: ModelSource,
    params: Params,
    directory: Path | None,
    retrieval_index: RetrievalIndex | None = None,
) -> None:
    """Writes `params`, with the tokenizer and the settings of `source`, to the empty local `directory`.

    The text of `retrieval_index` is included if it is given. Every process must call this function, because all of
    them take part in gathering sharded params. `directory` is None in all but the primary process.
    """
    source.family.write_weights(directory, source.config, params, multihost.fetch_global_array)
    with multihost.synchronize_processes():
        if directory is not None:
            write_export_metadata(source, directory, retrieval_index)


def write_export_metadata(source: ModelSource, directory: Path, retrieval_index: RetrievalIndex | None) -> None:
    """Writes the files of an export other than its weights and its model card."""
    source.load_tokenizer().save(directory)
    _write_settings(directory, source)
    write_digests(directory, read_digests(source.location, source.trained_on))
    if retrieval_index:
        write_records(directory / RETRIEVAL_INDEX_FILE, retrieval_index.get_text_records())


def make_generation_config(config: DecodeConfig) -> dict[str, object]:
    """Returns the settings of `config` as keys of transformers' `generation_config.json`.

    transformers cannot rerank candidates, and it rejects beam search settings when `num_beams` is 1.
    """
    keys = {"max_length", "min_length", "no_repeat_ngram_size"}
    if config.sample and config.candidates == 1:
        sampling = {"do_sample": True, "top_k": config.top_k or 0}
        return sampling | config.model_dump(include=keys | {"temperature", "top_p"})
    if config.beams > 1:
        keys |= {"length_penalty", "early_stopping"}
    return {"num_beams": config.beams} | config.model_dump(include=keys)


def _write_settings(directory: Path, source: ModelSource) -> None:
    if source.family.is_generative:
        special_token_ids = {"decoder_start_token_id": PAD, "pad_token_id": PAD, "eos_token_id": EOS}
        generation_config = special_token_ids | make_generation_config(source.settings.decode)
        (directory / _GENERATION_CONFIG_FILE).write_text(json.dumps(generation_config, indent=2))
    settings = source.settings.model_dump(mode="json", include={"decode", "truncate", "tasks", "context"})
    manifest = {"settings": settings, "trained_on": source.trained_on, "base_model": source.base_model}
    write_manifest(epath.Path(directory) / EXPORT_MANIFEST, manifest)
