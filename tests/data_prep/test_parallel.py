"""The parallel map over report texts."""

from collections import Counter

from radt5_jax.clinical.identifiers import replace_identifiers
from radt5_prep.importers import parallel


def test_processes_preserve_the_order_and_sum_the_counts(monkeypatch):
    monkeypatch.setattr(parallel, "_CHUNK_SIZE", 3)
    texts = [f"Rib {index}, as on 3/4/2020." for index in range(25)]
    counts = Counter()
    actual = list(parallel.map_texts(replace_identifiers, texts, counts))
    assert actual == [f"Rib {index}, as on [date]." for index in range(25)]
    assert counts == {"date": 25}
