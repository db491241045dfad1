"""Reads a checkpoint's tokenizer files into a `tokenizers.Tokenizer` that has all of its added tokens."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers

from radt5_jax.errors import UserError
from radt5_jax.storage import read_json

_DEFAULT_SENTINEL_COUNT = 100
_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


def read_tokenizer_config(directory: Path) -> dict[str, Any]:
    """Returns the settings in `special_tokens_map.json` and `tokenizer_config.json`, which are optional."""
    return _read_optional_object(directory / "special_tokens_map.json") | _read_optional_object(
        directory / "tokenizer_config.json"
    )


def _read_optional_object(path: Path) -> dict[str, Any]:
    json_object = read_json(path) if path.exists() else {}
    if not isinstance(json_object, dict):
        raise UserError(f"{path}: expected a JSON object")
    return {key: value for key, value in json_object.items() if value is not None}


def read_tokenizer_json(path: Path) -> Tokenizer:
    """Returns the tokenizer at `path`, without padding or truncation. Raises UserError if the file is corrupt."""
    try:
        backend = Tokenizer.from_file(str(path))
    except Exception as error:  # The library raises no narrower type.
        raise UserError(f"{path} is corrupt or is not a tokenizer ({error})") from None
    backend.no_padding()
    backend.no_truncation()
    return backend


def read_sentencepiece_model(path: Path) -> Tokenizer:
    """Returns T5's tokenizer for the `spiece.model` at `path`. Raises UserError unless that is a unigram model."""
    from google.protobuf.message import DecodeError
    from sentencepiece import sentencepiece_model_pb2

    try:
        model = sentencepiece_model_pb2.ModelProto.FromString(path.read_bytes())
    except DecodeError:
        raise UserError(f"{path} is corrupt or is not a SentencePiece model") from None
    if model.trainer_spec.model_type != model.trainer_spec.UNIGRAM or not model.pieces:
        raise UserError(f"{path}: expected a SentencePiece unigram model")
    scores = {piece.piece: piece.score for piece in model.pieces}
    sentinel_count = read_tokenizer_config(path.parent).get("extra_ids", _DEFAULT_SENTINEL_COUNT)
    sentinels = [f"<extra_id_{index}>" for index in reversed(range(sentinel_count))]
    if "▁<extra_id_0>" in scores:  # mT5's model has its own.
        sentinels = []
    scores |= dict.fromkeys(sentinels, 0.0)

    backend = Tokenizer(models.Unigram(list(scores.items()), model.trainer_spec.unk_id))
    control_tokens = [piece.piece for piece in model.pieces if piece.type in (piece.CONTROL, piece.UNKNOWN)]
    backend.add_special_tokens(control_tokens + sentinels)
    if model.normalizer_spec.precompiled_charsmap:
        backend.normalizer = normalizers.Precompiled(model.normalizer_spec.precompiled_charsmap)
    backend.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
    backend.decoder = decoders.Metaspace()
    return backend


def register_added_tokens(backend: Tokenizer, directory: Path, control_tokens: Collection[str]) -> Tokenizer:
    """Returns `backend` with the added tokens that the other files in `directory` list.

    This package encodes a special token in a text as plain text, and omits it when decoding. Only `control_tokens`
    need that, so the checkpoint's other special tokens, such as `[NAME]`, become ordinary added tokens.
    Raises UserError if a token cannot have its recorded id.
    """
    config = read_tokenizer_config(directory)
    special_tokens = [
        token["content"] if isinstance(token, dict) else token
        for key in ("additional_special_tokens", "extra_special_tokens")
        if isinstance(config.get(key), list)
        for token in config[key]
    ]
    recorded_tokens = {
        token_id: AddedToken(content, special=content in special_tokens, normalized=content not in special_tokens)
        for content, token_id in _read_optional_object(directory / "added_tokens.json").items()
    }
    recorded_tokens |= backend.get_added_tokens_decoder()
    for token_id, token in config.get("added_tokens_decoder", {}).items():
        flags = {flag: token[flag] for flag in _TOKEN_FLAGS if flag in token}
        recorded_tokens[int(token_id)] = AddedToken(token["content"], **flags)
    backend.add_tokens([token for _, token in sorted(recorded_tokens.items())])
    for token_id, token in recorded_tokens.items():
        if (actual_id := backend.token_to_id(token.content)) != token_id:
            raise UserError(
                f"{directory}: the added token {token.content!r} is recorded with the id {token_id}, "
                f"but the vocabulary gives it {actual_id}"
            )
    recorded_contents = {token.content for token in recorded_tokens.values()}
    backend.add_special_tokens([token for token in special_tokens if token not in recorded_contents])

    tokenizer_json = json.loads(backend.to_str())
    for token in tokenizer_json["added_tokens"]:
        if token["content"] not in control_tokens and not config.get("split_special_tokens"):
            token["special"] = False
    return Tokenizer.from_str(json.dumps(tokenizer_json))
