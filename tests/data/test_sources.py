"""Tests of `hf:` and `tfds:` sources, on local datasets with GLUE's columns."""

import json
import os
import subprocess
import sys

import pytest

from radt5_jax.data.sources import read_source
from radt5_jax.errors import TransientError, UserError
from radt5_jax.tasks import TASKS
from tests.support.namespace import create_loopback_namespace

CLASS_NAMES = ["entailment", "neutral", "contradiction"]


@pytest.fixture
def datasets(tmp_path, monkeypatch):
    """The `datasets` module in offline mode. The teardown asserts that no file was written to its cache."""
    import datasets
    import huggingface_hub

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    yield datasets
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def make_mnli_dataset(datasets, labels):
    columns = {"premise": ["SECRET"] * len(labels), "hypothesis": ["None"] * len(labels), "label": labels}
    return datasets.Dataset.from_dict(columns).cast_column("label", datasets.ClassLabel(names=CLASS_NAMES))


def test_saved_dataset_yields_class_names_and_skips_unlabeled_rows(datasets, tmp_path, caplog):
    splits = {"validation": make_mnli_dataset(datasets, [2, -1, 0]), "test": make_mnli_dataset(datasets, [-1])}
    datasets.DatasetDict(splits).save_to_disk(tmp_path / "mnli")
    records = read_source(f"hf:{tmp_path}/mnli", TASKS["nli"], split="dev")
    assert [(record["id"], record["label"]) for record in records] == [("1", "contradiction"), ("3", "entailment")]
    assert "skipped 1 with no label" in caplog.text
    with pytest.raises(UserError, match="often unlabeled"):
        read_source(f"hf:{tmp_path}/mnli", TASKS["nli"], split="test")
    with pytest.raises(UserError, match="choose from validation, test"):
        read_source(f"hf:{tmp_path}/mnli", TASKS["nli"], split="train")


def test_glue_layout_requires_no_column_mapping(datasets, tmp_path):
    pair = {"sentence1": ["a"], "sentence2": ["b"], "idx": [0]}
    mrpc_label = datasets.ClassLabel(names=["not_equivalent", "equivalent"])
    configs = {
        "mnli": make_mnli_dataset(datasets, [1]),
        "stsb": datasets.Dataset.from_dict(pair | {"label": [3.5]}),
        "mrpc": datasets.Dataset.from_dict(pair | {"label": [1]}).cast_column("label", mrpc_label),
    }
    (tmp_path / "glue").mkdir()
    for name, dataset in configs.items():
        dataset.to_parquet(tmp_path / "glue" / f"{name}.parquet")
    card = [{"config_name": name, "data_files": [{"split": "train", "path": f"{name}.parquet"}]} for name in configs]
    (tmp_path / "glue/README.md").write_text(f"---\nconfigs: {json.dumps(card)}\n---\n")
    cases = [("mnli", "nli", "neutral"), ("stsb", "sts", 3.5), ("mrpc", "paraphrase", "equivalent")]
    for config_name, task_name, expected_target in cases:
        task = TASKS[task_name]
        [record] = read_source(f"hf:{tmp_path}/glue:{config_name}", task, split="train")
        assert record[task.target] == expected_target


def test_csv_directory_preserves_leading_zeros_and_the_text_none(datasets, tmp_path):
    (tmp_path / "dataset").mkdir()
    (tmp_path / "dataset/train.csv").write_text("id,Text,impression\n007,Clear.,None\n")
    records = read_source(f"hf:{tmp_path}/dataset", TASKS["summarize"], split="train", columns={"findings": "text"})
    assert records == [{"id": "007", "findings": "Clear.", "impression": "None"}]


@pytest.mark.parametrize("name", ["train.jsonl", "train.parquet", "state.json"])
def test_error_for_a_corrupt_file_does_not_quote_its_content(datasets, tmp_path, name, capfd, caplog):
    (tmp_path / "dataset").mkdir()
    (tmp_path / "dataset" / name).write_text('{"findings": "SECRET"} SECRET')
    with pytest.raises(UserError) as error_info:
        read_source(f"hf:{tmp_path}/dataset", TASKS["summarize"], split="train")
    assert "SECRET" not in f"{error_info.value} {capfd.readouterr()} {caplog.text}"


def test_dataset_with_a_loading_script_is_reported_as_such(datasets, tmp_path):
    (tmp_path / "pairs").mkdir()
    (tmp_path / "pairs/pairs.py").write_text("")
    with pytest.raises(UserError, match="defined by a loading script"):
        read_source(f"hf:{tmp_path}/pairs", TASKS["nli"], split="train")


def test_unreachable_hub_is_a_transient_error(datasets):
    with pytest.raises(TransientError, match="ConnectionError"):
        read_source("hf:example/pairs", TASKS["nli"], split="train")  # Offline mode raises without a request.


@pytest.mark.parametrize("uri", ["glue", "s3:glue", "hf:", "hf:./no/such/directory"])
def test_invalid_uri_is_rejected_before_any_request(uri):
    with pytest.raises(UserError, match=r"expected a URI|no such directory"):
        read_source(uri, TASKS["nli"], split="train")


TFDS_SCRIPT = """
import json, sys
import tensorflow_datasets as tfds
from radt5_jax.data.sources import read_source
from radt5_jax.tasks import TASKS

tfds.core.utils.gcs_utils._is_gcs_disabled = True  # Otherwise it waits for an unreachable bucket.

class Pairs(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS = [tfds.core.BuilderConfig(name="mnli")]

    def _info(self):
        label = tfds.features.ClassLabel(names=["entailment", "neutral", "contradiction"])
        features = {"premise": tfds.features.Text(), "hypothesis": tfds.features.Text(), "label": label}
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, manager):
        return {"train": self._generate_examples()}

    def _generate_examples(self):
        for index in range(3):
            yield index, {"premise": f"{index} \\u00b5m", "hypothesis": "h", "label": index}

for uri in ("tfds:pairs/mnli", "tfds:./store/pairs/mnli/1.0.0"):
    records = read_source(uri, TASKS["nli"], split="train")
    print(json.dumps({record["premise"]: record["label"] for record in records}))
assert "tensorflow" not in sys.modules
"""


def test_tfds_loads_by_name_and_by_directory_without_tensorflow(tmp_path):
    (tmp_path / "pairs.py").write_text(TFDS_SCRIPT)
    environment = os.environ | {"TFDS_DATA_DIR": str(tmp_path / "store")}
    with create_loopback_namespace() as (prefix, _):  # The library tries to contact Google's servers.
        command = [*prefix, sys.executable, "pairs.py"]
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    expected = {f"{index} µm": label for index, label in enumerate(CLASS_NAMES)}
    assert [json.loads(line) for line in result.stdout.splitlines()[-2:]] == [expected, expected]
