"""Translates the arguments of transformers' `generate`, and runs the search inside or outside a JAX transformation."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax import Array

from radt5_jax.config.schema import DecodeConfig, validate_config
from radt5_jax.decoding.decoder import DecodingModel
from radt5_jax.decoding.generation import generate_sequences
from radt5_jax.decoding.search import SearchConfig
from radt5_jax.decoding.step import create_slot_state, is_active, run_decode_step
from radt5_jax.errors import UserError
from radt5_jax.flax_t5.outputs import GeneratedIds, TracedGenerateOutput
from radt5_jax.ragged import EOS, PAD, RaggedArray

_SAMPLING_OPTIONS = ("temperature", "top_k", "top_p", "seed")
_SAME_NAME_OPTIONS = ("max_length", "min_length", "length_penalty", "early_stopping", "no_repeat_ngram_size")
_DECODE_KEY_BY_OPTION = {
    "num_beams": "beams",
    "do_sample": "sample",
    "num_return_sequences": "candidates",
    **{name: name for name in (*_SAME_NAME_OPTIONS, *_SAMPLING_OPTIONS, "batch_size")},
}
_LENGTH_KEY_BY_OPTION = {"max_new_tokens": "max_length", "min_new_tokens": "min_length"}  # These omit the start token.
_FIXED_OPTIONS = {  # Accepted only with these values.
    "decoder_start_token_id": PAD,
    "pad_token_id": PAD,
    "eos_token_id": EOS,
    "repetition_penalty": 1.0,
    "trace": True,
    "use_cache": True,
}


def parse_generate_options(options: Mapping[str, Any]) -> SearchConfig:
    """Returns the search that transformers' `options` describe. Raises UserError if one of them cannot be honored."""
    settings: dict[str, Any] = {"beams": 1}
    for name, value in options.items():
        if name == "top_k" and not value:
            settings["top_k"] = None
        elif value is None:
            continue
        elif name in _DECODE_KEY_BY_OPTION:
            settings[_DECODE_KEY_BY_OPTION[name]] = value
        elif name in _LENGTH_KEY_BY_OPTION:
            if options.get(key := _LENGTH_KEY_BY_OPTION[name]) is not None:
                raise UserError(f"generate accepts {name} or {key}, but got both")
            settings[key] = value + 1
        elif name not in _FIXED_OPTIONS:
            supported_names = ", ".join([*_DECODE_KEY_BY_OPTION, *_LENGTH_KEY_BY_OPTION])
            raise UserError(f"generate does not support {name}; its options are {supported_names}")
        elif value != _FIXED_OPTIONS[name]:
            raise UserError(f"generate supports only {name}={_FIXED_OPTIONS[name]}, got {value!r}")

    config = validate_config(DecodeConfig, settings, "generate")
    if config.min_length > config.max_length:
        raise UserError(f"generate: min_length={config.min_length} exceeds max_length={config.max_length}")
    if config.sample and config.beams > 1:
        raise UserError(f"generate does not support do_sample=True with num_beams={config.beams}")
    if not config.sample:
        if config.candidates > config.beams:
            raise UserError(f"generate: num_return_sequences={config.candidates} exceeds num_beams={config.beams}")
        for name in _SAMPLING_OPTIONS:
            if getattr(config, name) not in (None, DecodeConfig.model_fields[name].default):
                raise UserError(f"generate: {name}={options[name]!r} requires do_sample=True")
    return SearchConfig(config)


def generate_token_ids(
    model: DecodingModel, input_ids: Array, mask: Array, search_config: SearchConfig, prng_key: Array | None
) -> GeneratedIds | TracedGenerateOutput:
    """Returns the start token, the generated tokens and the padding of each candidate of each row of `input_ids`.

    Raises UserError if a row of `mask` is empty, or if there is both a `prng_key` and a seed.
    """
    config = search_config.config
    if prng_key is not None and "seed" in config.model_fields_set:
        raise UserError("generate accepts prng_key or seed, but got both")
    is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((model, input_ids, mask, prng_key)))
    if not is_traced and not mask.any(axis=1).all():
        raise UserError("attention_mask has a row without tokens")

    if is_traced or (config.sample and prng_key is not None):
        key = jax.random.key(config.seed) if prng_key is None else prng_key
        sequences = _search_padded_batch(model, input_ids, mask, key, search_config.clear_seed())
        if is_traced:
            return TracedGenerateOutput(sequences)
        padded_sequences = np.array(sequences)
    else:
        padded_sequences = _search_with_scheduler(model, np.asarray(input_ids), np.asarray(mask), search_config)
    is_eos = padded_sequences == EOS
    lengths = np.where(is_eos.any(axis=1), is_eos.argmax(axis=1) + 1, config.max_length)
    return GeneratedIds.from_sequences(padded_sequences, int(lengths.max()))


def _search_with_scheduler(
    model: DecodingModel, input_ids: np.ndarray, mask: np.ndarray, search_config: SearchConfig
) -> np.ndarray:
    """Searches as `radt5 predict` does, with a few programs for all input shapes, on the device of `model`'s mesh."""
    sources = RaggedArray.from_lengths(input_ids[mask], np.asarray(mask.sum(axis=1)))
    model = jax.device_put(model, model.partitioner.make_sharding())
    all_candidates = generate_sequences(model, sources, search_config)
    rows = [candidate.tokens for candidates in all_candidates for candidate in candidates]
    return np.stack([np.pad(row, (1, search_config.config.max_length - 1 - len(row))) for row in rows])


@functools.partial(jax.jit, static_argnames="search_config")
def _search_padded_batch(
    model: DecodingModel, input_ids: Array, mask: Array, key: Array, search_config: SearchConfig
) -> Array:
    """Searches in one program without sharding constraints, so the caller's `jit` or `pmap` selects the devices."""
    config = search_config.config
    seeds = jax.random.bits(key, (len(input_ids), search_config.hypothesis_count), np.uint32)
    cross_cache = model.model.project_encoder_output(model.model.encode(input_ids, mask, model.context))
    cache_length = search_config.hypothesis_count * config.max_length
    state = jax.lax.while_loop(
        lambda state: is_active(state).any(),
        lambda state: run_decode_step(model, state, seeds.size, search_config),
        create_slot_state(model, cross_cache, mask, seeds, cache_length, search_config),
    )
    return state.searches.finished_tokens[:, : config.candidates].reshape(-1, config.max_length)
