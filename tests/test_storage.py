"""Tests of atomic writes, serialization round trips and relative paths, on a local disk."""

import gzip
import json

import numpy as np
import pytest
from etils import epath
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies

from radt5_jax.errors import UserError
from radt5_jax.storage import (
    encode_jsonl,
    make_relative_path,
    open_atomic,
    read_arrays,
    read_json,
    read_jsonl,
    resolve_relative_path,
    write_arrays,
    write_json,
    write_records,
)

# Includes characters that JSON must escape, and U+2028, which `str.splitlines` treats as a line break.
texts = st.text('aµ"\\\n\r\u2028', max_size=5)
json_values = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts
record_lists = st.lists(st.dictionaries(texts, json_values, max_size=3), max_size=4)
relative_paths = st.lists(st.sampled_from(["a", "b", ".c"]), min_size=1, max_size=3).map("/".join)


@pytest.fixture(scope="module")
def create_path(tmp_path_factory):
    """Returns a function that gives a path in a new directory. Hypothesis examples would share `tmp_path`."""
    return lambda name: epath.Path(tmp_path_factory.mktemp("storage")) / name


@given(records=record_lists)
def test_json_and_jsonl_round_trip(create_path, records):
    path = create_path("records")
    write_json(path, records)
    assert read_json(path) == records
    write_records(path, records)
    assert read_jsonl(path) == records


@given(records=record_lists)
def test_compressed_jsonl_is_deterministic(create_path, records):
    path = create_path("records.jsonl.gz")
    write_records(path, records)
    content = path.read_bytes()
    assert gzip.decompress(content) == b"".join(encode_jsonl(records))
    assert content[3:8] == bytes(5)  # The gzip header's flags (no file name) and its timestamp.


def test_read_jsonl_ignores_a_line_truncated_at_any_byte(create_path):
    records = [{"step": 1, "unit": "µm"}, {"step": 2, "unit": "µg"}]
    content = b"".join(encode_jsonl(records))
    path = create_path("log.jsonl")
    for length in range(len(content) + 1):
        prefix = content[:length]
        path.write_bytes(prefix)
        assert read_jsonl(path) == records[: prefix.count(b"\n")]


def test_read_jsonl_returns_no_records_for_a_missing_file(create_path):
    assert read_jsonl(create_path("missing.jsonl")) == []


def test_encode_jsonl_converts_numpy_and_non_finite_values():
    (line,) = encode_jsonl([{"count": np.int64(3), "scores": np.array([0.5, 1.0]), "loss": float("nan")}])
    assert json.loads(line) == {"count": 3, "scores": [0.5, 1.0], "loss": None}


@given(array=numpy_strategies.arrays(st.sampled_from([np.float32, np.int64, bool]), numpy_strategies.array_shapes()))
def test_arrays_round_trip_in_any_memory_order(create_path, array):
    path = create_path("arrays.safetensors")
    arrays = {"original": array, "transposed": array.T, "strided": array[::2]}
    write_arrays(path, arrays)
    loaded_arrays = read_arrays(path)
    assert loaded_arrays.keys() == arrays.keys()
    for name, expected in arrays.items():
        np.testing.assert_array_equal(loaded_arrays[name], expected, strict=True)


@pytest.mark.parametrize("read_file", [read_json, read_arrays])
def test_corrupt_file_raises_user_error(create_path, read_file):
    path = create_path("broken")
    path.write_text("{")
    with pytest.raises(UserError, match="broken"):
        read_file(path)


@given(old_content=st.binary(), new_content=st.binary())
def test_open_atomic_replaces_the_file_only_on_exit(create_path, old_content, new_content):
    path = create_path("file")
    path.write_bytes(old_content)
    with open_atomic(path) as stream:
        stream.write(new_content)
        stream.flush()
        assert path.read_bytes() == old_content
    assert path.read_bytes() == new_content
    assert list(path.parent.iterdir()) == [path]


@given(old_records=record_lists, new_records=record_lists)
def test_failed_write_keeps_the_old_file(create_path, old_records, new_records):
    def yield_then_fail():
        yield from new_records
        raise OSError("disk full")

    path = create_path("new/records.jsonl")
    write_records(path, old_records)
    with pytest.raises(OSError, match="disk full"):
        write_records(path, yield_then_fail())
    assert read_jsonl(path) == old_records
    assert list(path.parent.iterdir()) == [path]


@given(directory=relative_paths, target=relative_paths)
def test_relative_path_resolves_after_a_move(directory, target):
    stored_path = make_relative_path(f"/old/{directory}", f"/old/{target}")
    assert resolve_relative_path(f"/new/root/{directory}", stored_path) == f"/new/root/{target}"


@pytest.mark.parametrize("path", ["google-t5/t5-small", "gs://bucket/model"])
def test_hub_names_and_uris_are_not_made_relative(path):
    assert make_relative_path("/runs/first", path) == path
    assert resolve_relative_path("/runs/first", path) == path
