"""T5's tokenizer: the checkpoint's own, extended to replace out-of-vocabulary symbols with words."""

import functools
import json
import re
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
from tokenizers import Regex, Tokenizer, decoders, processors

from radt5_jax.config.schema import MAX_SOURCE_TOKENS
from radt5_jax.errors import UserError
from radt5_jax.ragged import EOS, PAD, UNK, RaggedArray
from radt5_jax.tokenization.files import read_sentencepiece_model, read_tokenizer_json, register_added_tokens
from radt5_jax.tokenization.normalizer import add_symbol_replacements, get_character_map, list_components

_SPECIAL_TOKENS = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
_SPECIAL_PIECE_TYPES = {PAD: "CONTROL", EOS: "CONTROL", UNK: "UNKNOWN"}
SENTINEL_PATTERN = re.compile(r"<extra_id_\d+>")
_REPEATED_SPACES_PATTERN = {"Regex": " {2,}"}
_WORD_CACHE_SIZE = 500_000


class SentencePieceTokenizer:
    """T5's tokenizer. `serialized` is the content of a `tokenizer.json`."""

    is_generative: ClassVar[Literal[True]] = True
    max_length = MAX_SOURCE_TOKENS

    def __init__(self, serialized: str) -> None:
        self.serialized = serialized
        tokenizer_json = json.loads(serialized)
        _disable_untrained_tokens(tokenizer_json)
        self._backend = Tokenizer.from_str(json.dumps(tokenizer_json))
        self._backend.encode_special_tokens = True  # A literal "</s>" in a report is encoded as text.
        self._has_multiword_rules = _has_multiword_rules(tokenizer_json)
        self._encode_word_cached = functools.lru_cache(_WORD_CACHE_SIZE)(self._encode_word)

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        """Loads `tokenizer.json` or `spiece.model` from `directory`, and adds the symbol replacements.

        Raises UserError if neither file exists, if one is corrupt, or if the special token ids are not T5's.
        """
        if (directory / "tokenizer.json").exists():
            backend = read_tokenizer_json(directory / "tokenizer.json")
        elif (directory / "spiece.model").exists():
            backend = read_sentencepiece_model(directory / "spiece.model")
        else:
            raise UserError(f"{directory} has no tokenizer: expected tokenizer.json or spiece.model")
        special_ids = [backend.token_to_id(token) for token in _SPECIAL_TOKENS.values()]
        if special_ids != [PAD, EOS, UNK]:
            raise UserError(
                f"{directory}: expected a T5 tokenizer with the ids {[PAD, EOS, UNK]} for <pad>, </s> and <unk>, "
                f"got {special_ids}"
            )
        backend.add_special_tokens(list(_SPECIAL_TOKENS.values()))
        backend.post_processor = processors.TemplateProcessing("$A </s>", "$A </s> $B </s>", [("</s>", EOS)])
        backend = register_added_tokens(backend, directory, _SPECIAL_TOKENS.values())
        backend = Tokenizer.from_str(add_symbol_replacements(backend.to_str()))
        _extend_decoder(backend)
        return cls(backend.to_str())

    @property
    def vocabulary_size(self) -> int:
        return self._backend.get_vocab_size()

    def list_sentinel_ids(self) -> list[int]:
        """Returns the ids of `<extra_id_0>`, `<extra_id_1>` and so on, up to the first that the vocabulary lacks."""
        token_ids: list[int] = []
        while (token_id := self._backend.token_to_id(f"<extra_id_{len(token_ids)}>")) is not None:
            token_ids.append(token_id)
        return token_ids

    def encode(self, texts: Iterable[str]) -> RaggedArray:
        """Returns the token ids of each of `texts`, ending in EOS."""
        token_ids = array("i")
        offsets = array("q", [0])
        for text in texts:
            token_ids.frombytes(self._encode_by_words(text) or self._encode_text(text))
            token_ids.append(EOS)
            offsets.append(len(token_ids))
        return RaggedArray(np.frombuffer(token_ids, np.int32), np.frombuffer(offsets, np.int64))

    def decode(self, sequences: Iterable[Sequence[int] | np.ndarray]) -> list[str]:
        """Returns the text of each of `sequences`, without padding, EOS or the unknown token."""
        rows = [np.asarray(token_ids).tolist() for token_ids in sequences]
        return [text.strip() for text in self._backend.decode_batch(rows, skip_special_tokens=True)]

    def truncate_tokens(self, tokens: RaggedArray, max_length: int) -> RaggedArray:
        """Returns `tokens` with each row truncated to `max_length` tokens, the last of which is EOS."""
        return tokens.truncate(max_length)

    def find_rows_with_unk(self, tokens: RaggedArray) -> np.ndarray:
        """Returns the indices of the rows of `tokens` that contain the unknown token."""
        return tokens.find_rows_with(UNK)

    def count_unknown_characters(self, texts: Iterable[str]) -> Counter[str]:
        """Returns the occurrence count in `texts` of each character that encodes to the unknown token."""
        character_counts = Counter(character for text in texts for character in text)
        return Counter(
            {
                character: count
                for character, count in character_counts.items()
                if UNK in array("i", self._encode_text(character))
            }
        )

    def save(self, directory: Path) -> None:
        """Writes to `directory` the files that transformers 4 and 5 load."""
        serialized = self._backend.to_str()
        tokenizer_json = json.loads(serialized)
        tokenizer_config: dict[str, Any] = _SPECIAL_TOKENS | {
            # The T5Tokenizer of transformers 5 would discard the pre-tokenizer, the decoder and most normalizers.
            "tokenizer_class": "PreTrainedTokenizerFast",
            "model_input_names": ["input_ids", "attention_mask"],
            "clean_up_tokenization_spaces": False,
            "split_special_tokens": True,
            "legacy": True,
        }
        if tokenizer_json["model"]["type"] == "Unigram":  # For programs that name T5Tokenizer or read SentencePiece.
            vocabulary = tokenizer_json["model"]["vocab"]
            pieces = [(piece, score) for piece, score in vocabulary if not SENTINEL_PATTERN.fullmatch(piece)]
            tokenizer_config["extra_ids"] = len(vocabulary) - len(pieces)
            (directory / "spiece.model").write_bytes(_serialize_model_proto(pieces, get_character_map(tokenizer_json)))
        (directory / "tokenizer.json").write_text(serialized, encoding="utf-8")
        (directory / "tokenizer_config.json").write_text(json.dumps(tokenizer_config, indent=2))

    def _encode_text(self, text: str) -> bytes:
        return array("i", self._backend.encode(text, add_special_tokens=False).ids).tobytes()

    def _encode_by_words(self, text: str) -> bytes | None:
        """Returns the token ids of `text` from the word cache, or None if it must be encoded as a whole."""
        if self._has_multiword_rules:
            return None
        encodings: list[Any] = list(map(self._encode_word_cached, text.split(" ")))
        return None if None in encodings else b"".join(encodings)

    def _encode_word(self, word: str) -> bytes | None:
        """Returns the token ids of `word`, or None if they change next to another word, which rules out caching."""
        token_ids, neighbor_ids = self._encode_text(word), self._encode_text("a")
        is_context_free = (
            self._encode_text(f"a {word}") == neighbor_ids + token_ids
            and self._encode_text(f"{word} a") == token_ids + neighbor_ids
        )
        return token_ids if is_context_free else None


def _has_multiword_rules(tokenizer_json: dict[str, Any]) -> bool:
    """Returns whether a piece, an added token or a pattern can match across a space."""
    steps = list_components(tokenizer_json, "normalizer") + list_components(tokenizer_json, "pre_tokenizer")
    splits_at_spaces = any(step["type"] == "WhitespaceSplit" or step.get("split") for step in steps)
    return (
        not splits_at_spaces
        or any(step.get("pattern", _REPEATED_SPACES_PATTERN) != _REPEATED_SPACES_PATTERN for step in steps)
        or any(re.search(r"\s", token["content"]) and not token["special"] for token in tokenizer_json["added_tokens"])
    )


def _disable_untrained_tokens(tokenizer_json: dict[str, Any]) -> None:
    """Keeps the ids of a tokenizer that release 0.1.0 stored, which never matched an added token with a space.

    That release stored a bare `Precompiled` normalizer, and later ones store a `Sequence`.
    """
    if (tokenizer_json["normalizer"] or {}).get("type") == "Precompiled":
        for token in tokenizer_json["added_tokens"]:
            token["special"] |= " " in token["content"]


def _extend_decoder(backend: Tokenizer) -> None:
    """Makes `backend` decode the usual spaces around its added tokens, where their ids do not record them.

    Otherwise "a [NAME]." would decode as "a[NAME] .".
    """
    backend.decoder = backend.decoder or decoders.Metaspace()
    joined_tokens, detached_tokens = [], []  # Those that lose the space before them, and that gain one after them.
    for token_id, token in sorted(backend.get_added_tokens_decoder().items()):
        if token_pattern := re.escape(backend.decode([token_id])):  # Empty for a special token.
            decoded = backend.decode(backend.encode(f"a {token.content}.").ids)
            if not decoded.startswith("a "):
                joined_tokens.append(token_pattern)
            if decoded.endswith(" ."):
                detached_tokens.append(token_pattern)
    steps = [backend.decoder]
    if joined_tokens:
        steps.insert(0, decoders.Replace(Regex(rf"\A(?=(?:{'|'.join(joined_tokens)})\z)"), "▁"))
    if detached_tokens:
        before_punctuation = rf" (?=[.,;:!?)\]])(?<={' |'.join(detached_tokens)} )"
        after_bracket = rf"(?<=[(\[]) (?={'|'.join(detached_tokens)})"
        steps += [decoders.Fuse(), decoders.Replace(Regex(f"{before_punctuation}|{after_bracket}"), "")]
    if len(steps) > 1:
        backend.decoder = decoders.Sequence(steps)


def _serialize_model_proto(pieces: Sequence[tuple[str, float]], character_map: bytes) -> bytes:
    from sentencepiece import sentencepiece_model_pb2

    model = sentencepiece_model_pb2.ModelProto()
    model.trainer_spec.MergeFrom(sentencepiece_model_pb2.TrainerSpec(pad_id=PAD, eos_id=EOS, unk_id=UNK, bos_id=-1))
    model.normalizer_spec.precompiled_charsmap = character_map
    for token_id, (piece, score) in enumerate(pieces):
        model.pieces.add(piece=piece, score=score, type=_SPECIAL_PIECE_TYPES.get(token_id, "NORMAL"))
    return model.SerializeToString()
