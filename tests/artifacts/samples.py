"""The sample archives in tests/stored, which hold directories that earlier releases wrote.

`python -m tests.artifacts.samples` writes the sample of the current format version. A released sample never changes.
"""

import contextlib
import json
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import radt5_jax
from radt5_jax.artifacts.formats import (
    DATA_MANIFEST,
    FORMAT_VERSION,
    PROBE_MANIFEST,
    RUN_MANIFEST,
    TENSORBOARD_DIRECTORY,
    write_manifest,
)
from tests.support import tiny

SAMPLES_DIRECTORY = Path(__file__).parents[1] / "stored"
MODEL_PATHS = ("grid", "grid/seed-0", "export", "probes/words-glove.txt-logistic", "ensemble")
PROBABILITIES_FILE = "answers.json"
RECIPE = """
model: ./base
grid: {seed: [0, 1]}
train: {batch_size: 16, learning_rate: 0.02, max_buckets: 1, steps: 8, optimizer: adafactor}
stages: {nli: {tasks: [nli]}}
"""


def predict_probabilities(model_path):
    """Returns the flattened class probabilities of `model_path` on the test file in the working directory."""
    predictions = radt5_jax.predict(model_path, "data/nli/test.jsonl", task="nli")
    return [probability for prediction in predictions for probability in prediction["probabilities"].values()]


def write_models():
    """Writes the data, each of MODEL_PATHS and their probabilities to the working directory."""
    tiny.write_model(Path("base"), replace(tiny.T5_CONFIG, d_model=4, d_kv=2, d_ff=4, num_heads=2))
    data_directory = tiny.write_corpus(Path("data"), train=24, dev=36, test=4)
    write_manifest(data_directory / DATA_MANIFEST, {})
    for task_directory in set(data_directory.glob("*/")) - {data_directory / "nli"}:
        shutil.rmtree(task_directory)
    Path("recipe.yaml").write_text(RECIPE)
    radt5_jax.train("recipe.yaml", data="data", out="grid")
    radt5_jax.export("grid", out="export", task="nli")
    vectors_path = tiny.write_word_vectors(Path("glove.txt"), embedding_size=3)
    radt5_jax.probe("data", task="nli", out="probes", embeddings=[f"words:{vectors_path}"], heads=["logistic"])
    radt5_jax.ensemble(["grid", "probes"], task="nli", data="data", out="ensemble")
    Path(PROBABILITIES_FILE).write_text(json.dumps({path: predict_probabilities(path) for path in MODEL_PATHS}))


def remove_host_details(directory):
    """Makes the absolute paths under `directory` relative, and deletes the event files, which carry the host name."""
    for tensorboard_directory in list(directory.rglob(TENSORBOARD_DIRECTORY)):
        shutil.rmtree(tensorboard_directory)
    for file_name in (RUN_MANIFEST, PROBE_MANIFEST, "commit_success.txt"):
        for path in directory.rglob(file_name):
            path.write_text(path.read_text().replace(str(directory), "."))


def write_sample():
    base_name = SAMPLES_DIRECTORY / f"format-{FORMAT_VERSION}"
    if Path(f"{base_name}.tar.xz").exists():
        sys.exit(f"{base_name}.tar.xz exists; delete it first if format {FORMAT_VERSION} is unreleased")
    with tempfile.TemporaryDirectory() as temporary_directory, contextlib.chdir(temporary_directory):
        write_models()
        remove_host_details(Path.cwd())
        shutil.make_archive(str(base_name), "xztar")


if __name__ == "__main__":
    write_sample()
