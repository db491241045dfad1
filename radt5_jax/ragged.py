"""Variable-length token sequences stored in one flat array, and the special token ids."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

PAD = 0  # Also the decoder's start token.
EOS = 1
UNK = 2
TOKEN_TYPE_OFFSET = 2**24  # Added to the token ids of a pair's second text, for models that take token type ids.


def _compute_offsets(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def compute_positions(lengths: np.ndarray) -> np.ndarray:
    """Returns each token's position within its row: `lengths` [2, 3] gives [0, 1, 0, 1, 2]."""
    offsets = _compute_offsets(lengths)
    return np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths)


@dataclass(frozen=True, eq=False)
class RaggedArray:
    """Rows of token ids that differ in length. Row `i` is `values[offsets[i] : offsets[i + 1]]`."""

    values: np.ndarray
    offsets: np.ndarray

    @classmethod
    def from_iterable(cls, sequences: Iterable[Sequence[int] | np.ndarray]) -> Self:
        """Returns an int32 array with one row for each of `sequences`."""
        rows = [np.asarray(sequence, np.int32) for sequence in sequences]
        values = np.concatenate([np.zeros(0, np.int32), *rows])  # np.concatenate rejects an empty list.
        lengths = np.array([len(row) for row in rows])
        return cls.from_lengths(values, lengths)

    @classmethod
    def from_lengths(cls, values: np.ndarray, lengths: np.ndarray) -> Self:
        """Returns `values` split into consecutive rows of `lengths`, without copying."""
        return cls(values, _compute_offsets(lengths))

    @classmethod
    def concatenate(cls, arrays: Sequence[Self]) -> Self:
        """Returns the rows of all `arrays`, in order. `arrays` must not be empty."""
        if len(arrays) == 1:
            return arrays[0]
        values = np.concatenate([array.values for array in arrays])
        lengths = np.concatenate([array.lengths for array in arrays])
        return cls.from_lengths(values, lengths)

    @cached_property
    def lengths(self) -> np.ndarray:
        """The token count of each row."""
        return np.diff(self.offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> np.ndarray:
        return self.values[self.offsets[index] : self.offsets[index + 1]]

    def take(self, indices: np.ndarray) -> Self:
        """Returns a copy of the rows at `indices`, which are non-negative and may repeat."""
        lengths = self.lengths[indices]
        value_indices = np.repeat(self.offsets[indices], lengths) + compute_positions(lengths)
        return self.from_lengths(self.values[value_indices], lengths)

    def truncate(self, max_length: int) -> Self:
        """Returns the rows truncated to `max_length` tokens. Every row must end in EOS, and still does afterward."""
        if not (self.lengths > max_length).any():
            return self
        values = self.values[compute_positions(self.lengths) < max_length]
        truncated = self.from_lengths(values, np.minimum(self.lengths, max_length))
        truncated.values[truncated.offsets[1:] - 1] = EOS
        return truncated

    def find_rows_with(self, value: int) -> np.ndarray:
        """Returns the sorted indices of the rows that contain `value`."""
        value_indices = np.flatnonzero(self.values == value)
        return np.unique(np.searchsorted(self.offsets, value_indices, side="right") - 1)

    def deduplicate(self) -> tuple[Self, np.ndarray]:
        """Returns the unique rows in order of first occurrence, and each original row's index among them."""
        index_by_row: dict[bytes, int] = {}
        inverse_indices = np.array(
            [index_by_row.setdefault(self[index].tobytes(), len(index_by_row)) for index in range(len(self))]
        )
        _, first_indices = np.unique(inverse_indices, return_index=True)
        return self.take(first_indices), inverse_indices
