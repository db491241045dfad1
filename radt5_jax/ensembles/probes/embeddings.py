"""Parses an `--embedding` spec, and computes its frozen sentence vectors."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, cast

import numpy as np

from radt5_jax.console import log_info, track_progress
from radt5_jax.distributed.sharding import Partitioner
from radt5_jax.ensembles.probes.heads import Weights
from radt5_jax.ensembles.probes.infersent import embed_with_infersent
from radt5_jax.ensembles.probes.word_vectors import look_up_sentences, look_up_words
from radt5_jax.errors import UserError
from radt5_jax.inference.classification import Pooling, compute_bert_outputs
from radt5_jax.inference.loading import open_model
from radt5_jax.models.bert.config import BertConfig
from radt5_jax.models.bert.network import BertClassifier
from radt5_jax.models.context import ForwardContext
from radt5_jax.models.families import BERT_FAMILY
from radt5_jax.models.hub import download_snapshot
from radt5_jax.storage import get_absolute_path, read_json

_SPEC_SYNTAX = "MODEL, layers:11,12:MODEL, words:FILE, vectors:FILE or infersent:FILE"
_SPEC_PATTERN = re.compile(
    r"(?:(?P<kind>words|vectors|infersent):|layers:(?P<layers>-?\d+(?:,-?\d+)*):)?(?P<origin>.+)"
)
_UNKNOWN_PREFIX_PATTERN = re.compile(r"\w{2,}:(?!//)")  # Matches neither a drive letter nor a URL scheme.

# The sentence-transformers modules and pooling modes that are implemented here.
_SUPPORTED_MODULES = {"Transformer", "Pooling", "Normalize"}
_SUPPORTED_POOLING_MODES = {"mean", "mean_tokens", "cls", "cls_token"}


@dataclass(frozen=True)
class Embedding:
    """A source of sentence vectors. The field names are stored in `probe.json`."""

    kind: str  # words, vectors, infersent or bert.
    origin: str  # A file, or a MODEL argument if `kind` is bert.
    layers: Sequence[int] = ()  # If empty, the model's sentence-transformers config determines the pooling.

    @classmethod
    def from_spec(cls, spec: str) -> Self:
        """Parses the value of `--embedding`. Raises UserError if `spec`, or the file or model in it, is invalid."""
        match = _SPEC_PATTERN.fullmatch(spec)
        if not match or _UNKNOWN_PREFIX_PATTERN.match(match["origin"]):
            raise UserError(f"unknown embedding {spec!r}; expected {_SPEC_SYNTAX}")
        kind = match["kind"] or "bert"
        layers = tuple(map(int, match["layers"].split(","))) if match["layers"] else ()
        origin = match["origin"]
        path = get_absolute_path(origin)
        if path.exists():
            origin = str(path)
        elif kind != "bert":
            raise UserError(f"{origin}: no such file")
        if kind == "bert":
            _validate_bert(spec, origin, layers)
        return cls(kind, origin, layers)

    @property
    def name(self) -> str:
        """A short name, used in the name of a probe directory."""
        parts = [] if self.kind == "bert" else [self.kind]
        parts.append(Path(self.origin).name)
        if self.layers:
            parts.append("layers_" + "_".join(map(str, self.layers)))
        return "-".join(parts)

    def __call__(self, texts: Sequence[str], partitioner: Partitioner, encoder_weights: Weights) -> np.ndarray:
        """Returns float32[texts, embedding_size]. Only the kind `infersent` uses `encoder_weights`."""
        if self.kind == "vectors":
            return look_up_sentences(self.origin, texts)
        if self.kind == "infersent":
            return embed_with_infersent(self.origin, encoder_weights, texts, partitioner)
        if self.kind == "words":
            word_ids, embedding_table = look_up_words(self.origin, texts)
            return np.stack([embedding_table[word_ids[index]].mean(axis=0) for index in range(len(word_ids))])
        return self._embed_with_bert(texts, partitioner)

    def _embed_with_bert(self, texts: Sequence[str], partitioner: Partitioner) -> np.ndarray:
        source = open_model(self.origin)
        tokenizer = source.load_tokenizer()
        config = _SentenceEncoderConfig() if self.layers else _read_sentence_encoder_config(self.origin)
        max_length = min(config.max_length or tokenizer.max_length, tokenizer.max_length)
        tokens = tokenizer.encode(texts)
        if truncated_count := (tokens.lengths > max_length).sum():
            log_info(f"{truncated_count} texts were truncated to {max_length} tokens, the limit of {self.name}")
        sources = tokenizer.truncate_tokens(tokens, max_length)

        model = BertClassifier.from_params(source.config, source.load_params(partitioner))
        pooling = Pooling(layers=tuple(self.layers) or (-1,), use_mean=config.use_mean)
        with track_progress(self.name, len(texts)) as on_progress:
            vectors = compute_bert_outputs(
                model, ForwardContext(), partitioner, sources, pooling, on_progress=on_progress
            )
        if config.normalize:
            return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors


@dataclass(frozen=True)
class _SentenceEncoderConfig:
    use_mean: bool = True  # Mean pooling if true; otherwise the first token.
    normalize: bool = False  # Scale each vector to unit length.
    max_length: int | None = None


def _validate_bert(spec: str, model: str, layers: Sequence[int]) -> None:
    source = open_model(model, require_weights=False)
    if source.family is not BERT_FAMILY:
        raise UserError(f"{model} is not a BERT; compute its embeddings separately, and pass vectors:FILE")
    layer_count = cast(BertConfig, source.config).num_hidden_layers
    if any(abs(layer) > layer_count for layer in layers):
        raise UserError(f"--embedding {spec}: layers range from 0 (the embedding layer) to {layer_count}")


def _read_sentence_encoder_config(model: str) -> _SentenceEncoderConfig:
    """Returns the settings in the sentence-transformers files of `model`, or the defaults if it has none."""
    path = get_absolute_path(model)
    directory = path if path.exists() else download_snapshot(model, ["*.json"], include_subdirectories=True)
    if not (directory / "modules.json").exists():
        return _SentenceEncoderConfig()
    module_paths = {module["type"].split(".")[-1]: module["path"] for module in read_json(directory / "modules.json")}
    pooling_mode = ""
    if "Pooling" in module_paths:
        pooling_mode = _get_pooling_mode(read_json(directory / module_paths["Pooling"] / "config.json"))
    if module_paths.keys() - _SUPPORTED_MODULES or pooling_mode not in _SUPPORTED_POOLING_MODES:
        raise UserError(
            f"{model} requires more than mean or first-token pooling; "
            "compute its embeddings separately, and pass vectors:FILE"
        )
    settings_path = directory / "sentence_bert_config.json"
    return _SentenceEncoderConfig(
        use_mean=pooling_mode.startswith("mean"),
        normalize="Normalize" in module_paths,
        max_length=read_json(settings_path).get("max_seq_length") if settings_path.exists() else None,
    )


def _get_pooling_mode(pooling_config: dict[str, Any]) -> str:
    """Returns `pooling_mode` if it is set, or else the enabled `pooling_mode_*` flags joined by `+`."""
    prefix = "pooling_mode_"
    modes = [key.removeprefix(prefix) for key, enabled in pooling_config.items() if key.startswith(prefix) and enabled]
    return pooling_config.get("pooling_mode") or "+".join(modes)
