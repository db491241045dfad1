"""Derives a unigram tokenizer for one corpus from T5's: it gains the frequent words, and loses the other pieces."""

import functools
import json
import re
from collections.abc import Collection, Iterable

from tokenizers import Tokenizer

from radt5_jax.errors import UserError
from radt5_jax.tokenization.sentencepiece import SENTINEL_PATTERN, SentencePieceTokenizer

VOCABULARY_TABLES = ("embedding", "head")  # The params of T5 that have a row per token. A tied T5 has no `head`.
VOCABULARY_MULTIPLE = 128  # Of the embedding's row count: it divides by the usual mesh sizes, and fills a TPU's lanes.
# The most probable pieces stay whatever the corpus, so that a rare word is not spelled character by character.
_GENERAL_PIECE_COUNT = 4096
# A smaller vocabulary is not pruned. The gain is small, and an adapted model would lose the words that it has learned.
_MIN_PRUNED_SIZE = 20_000
_MERGE_SCORE = 1e-3  # Added to a word's score for each token that it saves, so that it outscores its own pieces.
_WORD_PATTERN = re.compile(r"▁?[^\W\d_]+")
_TERM_CACHE_SIZE = 200_000


class UnigramVocabulary:
    """The pieces of `tokenizer`. Raises UserError unless it is a unigram model.

    A term is a piece or a word. A word is a run of letters, after `▁` if a space precedes it.
    """

    def __init__(self, tokenizer: SentencePieceTokenizer) -> None:
        self._tokenizer_json = json.loads(tokenizer.serialized)
        if (model_type := self._tokenizer_json["model"]["type"]) != "Unigram":
            raise UserError(f"vocabulary.adapt=true requires a unigram tokenizer, got {model_type}")
        self._tokenizer = tokenizer
        self._backend = Tokenizer.from_str(tokenizer.serialized)
        self._added_tokens = {token["content"] for token in self._tokenizer_json["added_tokens"]}
        self._find_span_terms_cached = functools.lru_cache(_TERM_CACHE_SIZE)(self._find_span_terms)
        self.scores: dict[str, float] = dict(self._tokenizer_json["model"]["vocab"])  # Log probabilities.
        self.token_ids: dict[str, int] = self._backend.get_vocab()  # With the added tokens.
        self._token_by_id = {token_id: token for token, token_id in self.token_ids.items()}

    def find_terms(self, text: str) -> set[str]:
        """Returns the pieces and the words of `text`."""
        return set[str]().union(*map(self._find_span_terms_cached, set(text.split())))

    def split_word(self, word: str) -> list[str]:
        """Returns the pieces that spell `word`."""
        return [self._token_by_id[token.id] for token in self._backend.model.tokenize(word)]

    def build_tokenizer(self, terms: Collection[str], reserved_texts: Iterable[str]) -> SentencePieceTokenizer:
        """Returns a tokenizer in which each of `terms` is one token. It depends on a corpus only through `terms`.

        It encodes every text that the original does, and splits `reserved_texts` into the same pieces.
        """
        reserved_terms = self.find_terms(" ".join(reserved_texts))
        reserved_words = " ".join(reserved_terms)
        words = sorted(term for term in terms if term not in self.token_ids and term not in reserved_words)
        retained = self._select_pieces({*terms, *reserved_terms}, len(words))

        vocabulary = [(piece, score) for piece, score in self.scores.items() if piece in retained]
        for word in words:
            pieces = self.split_word(word)
            vocabulary.append((word, sum(map(self.scores.__getitem__, pieces)) + _MERGE_SCORE * (len(pieces) - 1)))
        # T5Tokenizer numbers the sentinels from the end of the vocabulary. The sort is stable.
        vocabulary.sort(key=lambda entry: bool(SENTINEL_PATTERN.search(entry[0])))

        token_ids = {piece: token_id for token_id, (piece, _) in enumerate(vocabulary)}
        added_tokens = [
            token | {"id": token_ids.setdefault(token["content"], len(token_ids))}
            for token in self._tokenizer_json["added_tokens"]
        ]
        model = self._tokenizer_json["model"] | {"vocab": vocabulary}
        return SentencePieceTokenizer(json.dumps(self._tokenizer_json | {"model": model, "added_tokens": added_tokens}))

    def _select_pieces(self, terms: set[str], word_count: int) -> set[str]:
        """Returns the tokens that stay. With `word_count` new words, they fill a multiple of VOCABULARY_MULTIPLE."""
        if len(self.scores) < _MIN_PRUNED_SIZE:
            return set(self.token_ids)
        characters = {piece for piece in self.scores if len(piece) == 1}
        retained = characters | self._added_tokens | (terms & self.scores.keys())
        retained |= {
            piece for piece in self.scores if SENTINEL_PATTERN.search(piece) or not characters.issuperset(piece)
        }
        ranked_pieces = sorted(self.scores, key=self.scores.__getitem__, reverse=True)
        retained.update(ranked_pieces[:_GENERAL_PIECE_COUNT])
        fill_count = -(len(retained) + word_count) % VOCABULARY_MULTIPLE
        return retained.union([piece for piece in ranked_pieces if piece not in retained][:fill_count])

    def _find_span_terms(self, span: str) -> frozenset[str]:
        tokens = [self._token_by_id[token_id] for token_id in self._tokenizer.encode([span])[0].tolist()]
        pieces = [" " if token in self._added_tokens else token for token in tokens]
        return frozenset([*pieces, *_WORD_PATTERN.findall("".join(pieces))]) - {" "}
