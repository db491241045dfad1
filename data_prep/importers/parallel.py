"""Applies a function to many report texts on several CPU cores."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import batched

_CHUNK_SIZE = 2000
_MIN_CHUNKS_PER_PROCESS = 4  # Fewer do not repay the start of a process.
_MAX_PROCESS_COUNT = 8


def map_texts[T](function: Callable[[str, Counter[str]], T], texts: Sequence[str], counts: Counter[str]) -> Iterator[T]:
    """Yields `function(text, counts)` for each of `texts`, in order. `function` may only add to `counts`."""
    from joblib import Parallel, cpu_count, delayed

    process_count = min(len(texts) // (_CHUNK_SIZE * _MIN_CHUNKS_PER_PROCESS), cpu_count(), _MAX_PROCESS_COUNT)
    jobs = (delayed(_map_chunk)(function, chunk) for chunk in batched(texts, _CHUNK_SIZE))
    for results, chunk_counts in Parallel(max(process_count, 1), return_as="generator")(jobs):
        counts.update(chunk_counts)
        yield from results


def _map_chunk[T](function: Callable[[str, Counter[str]], T], texts: Sequence[str]) -> tuple[list[T], Counter[str]]:
    counts: Counter[str] = Counter()
    return [function(text, counts) for text in texts], counts
