"""Adds the symbol replacements to a tokenizer's normalizer, and keeps the rest of it.

They go into SentencePiece's precompiled character map, the only normalizer that every T5 loader keeps.
"""

import base64
import functools
import json
from typing import Any

from tokenizers import AddedToken, Tokenizer

from radt5_jax.tokenization.symbols import build_symbol_map


def list_components(tokenizer_json: dict[str, Any], key: str) -> list[dict[str, Any]]:
    """Returns the steps of the "normalizer" or "pre_tokenizer" of a parsed `tokenizer.json`, in order."""

    def flatten(component: dict[str, Any] | None) -> list[dict[str, Any]]:
        if component is None:
            return []
        if component["type"] != "Sequence":
            return [component]
        return [step for child in component[key.replace("_", "") + "s"] for step in flatten(child)]

    return flatten(tokenizer_json[key])


def get_character_map(tokenizer_json: dict[str, Any]) -> bytes:
    """Returns the precompiled character map of a parsed `tokenizer.json`, or b"" if it has none."""
    steps = list_components(tokenizer_json, "normalizer")
    return next(
        (base64.b64decode(step["precompiled_charsmap"]) for step in steps if step["type"] == "Precompiled"), b""
    )


@functools.lru_cache(maxsize=4)
def add_symbol_replacements(serialized: str) -> str:
    """Returns the `serialized` tokenizer with its out-of-vocabulary symbols replaced, by a `Sequence` of normalizers.

    A tokenizer that already has the replacements gains none.
    """
    backend = Tokenizer.from_str(serialized)
    vocabulary = backend.get_vocab()
    symbol_map = build_symbol_map(vocabulary, backend.normalizer.normalize_str if backend.normalizer else str)

    # A token such as `<NAME>` must be matched before its symbols are replaced.
    tokens = {piece: AddedToken(piece) for piece in vocabulary if piece.startswith("<") and piece.endswith(">")}
    tokens |= {token.content: token for token in backend.get_added_tokens_decoder().values()}
    backend.add_tokens(
        [
            AddedToken(**token.__getstate__() | {"normalized": False})  # type: ignore[arg-type]
            for content, token in sorted(tokens.items())
            if not symbol_map.keys().isdisjoint(content)
        ]
    )

    tokenizer_json = json.loads(backend.to_str())
    steps = list_components(tokenizer_json, "normalizer")
    if symbol_map:
        character_map = _extend_character_map(get_character_map(tokenizer_json), symbol_map)
        new_step = {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(character_map).decode()}
        step_types = [step["type"] for step in steps]
        if "Precompiled" in step_types:
            steps[step_types.index("Precompiled")] = new_step
        else:  # Before the steps that clean up whitespace, since the replacements add spaces.
            cleanup_indices = (index for index, name in enumerate(step_types) if name in ("Replace", "Strip"))
            steps.insert(next(cleanup_indices, len(steps)), new_step)
    tokenizer_json["normalizer"] = {"type": "Sequence", "normalizers": steps}
    return json.dumps(tokenizer_json)


def _extend_character_map(character_map: bytes, symbol_map: dict[str, str]) -> bytes:
    """Returns a precompiled character map that applies `character_map` and then `symbol_map`."""
    import sentencepiece
    from sentencepiece import sentencepiece_model_pb2

    sentencepiece.set_min_log_level(2)
    model = sentencepiece_model_pb2.ModelProto()
    rules = dict(symbol_map)
    if character_map:
        model.normalizer_spec.precompiled_charsmap = character_map
        original_normalizer = sentencepiece.SentencePieceNormalizer(model_proto=model.SerializeToString())
        translation_table = str.maketrans(symbol_map)
        for pattern, replacement in original_normalizer.decompile():
            rules[pattern] = replacement.translate(translation_table)
    extended_normalizer = sentencepiece.SentencePieceNormalizer(norm_map=list(rules.items()))
    model.ParseFromString(extended_normalizer.serialized_model_proto())
    return model.normalizer_spec.precompiled_charsmap
