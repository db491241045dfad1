"""MLflow and W&B, which run only in a loopback-only network namespace, since both contact their makers' servers."""

import json
import os
import platform
import sqlite3
import sys
from contextlib import closing

import pytest

import radt5_jax
from radt5_jax import UserError
from tests.support import commands, tiny
from tests.support.namespace import create_loopback_namespace

MARKER = "zanzibar quokka"
# Trains until a SIGTERM at step 3, then resumes with one setting changed.
TRAIN_SCRIPT = """
import contextlib, signal, sys
import radt5_jax
from radt5_jax.errors import PreemptedError
from radt5_jax.training import loop

def compute_learning_rate(_config, step_index, _step_count):
    print(sys.argv[1])
    if step_index == 2:
        signal.raise_signal(signal.SIGTERM)
    return 1e-3

loop.compute_learning_rate = compute_learning_rate
with contextlib.suppress(PreemptedError):
    radt5_jax.train("recipe.yaml", data="data", out="run")
radt5_jax.train("recipe.yaml", data="data", out="run", overrides=["train.checkpoint_every=7"])
"""
RECIPE = """
model: {model}
trackers: [mlflow, wandb]
train: {{steps: 6, batch_size: 8, max_buckets: 1, log_every: 1}}
stages: {{only: {{tasks: [nli]}}}}
"""
UNREACHABLE_TRACKER_SCRIPT = """
from etils import epath
from radt5_jax.training.trackers import TrackerConfig, TrackerGroup

trackers = TrackerGroup(epath.Path("only"), TrackerConfig(("mlflow",), {}))
with trackers.open_runs():
    trackers.log_scalars("train", {"loss": 1.0}, 1)
"""


def run_isolated_script(directory, script, *arguments, **variables):
    """Runs `script` in `directory`, with no network and none of the user's tracker settings. Returns its output."""
    (directory / "script.py").write_text(script)
    env = {name: value for name, value in os.environ.items() if not name.startswith(("WANDB_", "MLFLOW_"))}
    env |= {"HOME": str(directory / "home"), "JAX_NUM_CPU_DEVICES": "1", **variables}
    with create_loopback_namespace() as (prefix, _):
        process = commands.LoggedProcess([*prefix, sys.executable, "script.py", *arguments], cwd=directory, env=env)
        return commands.wait_for_exit(process)


@pytest.fixture(scope="module")
def tracked_directory(tmp_path_factory, tiny_bert, tiny_data):
    """The working directory of a resumed run. MARKER is in its reports, arguments, environment and console output."""
    directory = tmp_path_factory.mktemp("tracked")
    (directory / "data/nli").mkdir(parents=True)
    for split in ("train", "dev"):
        records = tiny.read_jsonl(tiny_data / f"nli/{split}.jsonl")
        lines = [json.dumps(record | {"premise": f"{MARKER} {record['premise']}"}) for record in records]
        (directory / f"data/nli/{split}.jsonl").write_text("\n".join(lines))
    (directory / "recipe.yaml").write_text(RECIPE.format(model=tiny_bert))
    output = run_isolated_script(directory, TRAIN_SCRIPT, MARKER, WANDB_MODE="offline", NOTE=MARKER)
    assert "resuming at step" in output
    assert "continuing without" not in output, output
    return directory


def query_mlflow(directory, query):
    with closing(sqlite3.connect(directory / "mlflow.db")) as connection:
        return connection.execute(query).fetchall()


def list_wandb_logs(directory):
    """Returns the files that `wandb sync` uploads, one for each time that the run started."""
    return sorted(directory.glob("run/only/wandb/offline-run-*/*.wandb"))


def test_mlflow_has_one_run_with_the_settings_and_every_loss(tracked_directory):
    run_id = json.loads((tracked_directory / "run/only/trackers.json").read_text())["mlflow"]
    runs = query_mlflow(tracked_directory, "select run_uuid, name, status from runs")
    assert runs == [(run_id, "run/only", "FINISHED")]
    losses = query_mlflow(tracked_directory, "select step, value from metrics where key = 'train/loss' order by step")
    log_records = tiny.read_jsonl(tracked_directory / "run/only/log.jsonl")
    assert losses == [(record["step"], record["loss"]) for record in log_records]
    assert query_mlflow(tracked_directory, "select step from metrics where key = 'nli/dev/accuracy'") == [(6,)]
    assert dict(query_mlflow(tracked_directory, "select key, value from params"))["train.batch_size"] == "8"
    assert query_mlflow(tracked_directory, "select key from tags") == [("mlflow.runName",)]


def test_wandb_resumes_one_run_with_the_settings_and_every_loss(tracked_directory):
    run_id = json.loads((tracked_directory / "run/only/trackers.json").read_text())["wandb"]
    log_paths = list_wandb_logs(tracked_directory)
    assert {path.name for path in log_paths} == {f"run-{run_id}.wandb"}
    content = b"".join(path.read_bytes() for path in log_paths)
    assert b"train.batch_size" in content
    for record in tiny.read_jsonl(tracked_directory / "run/only/log.jsonl"):
        assert repr(record["loss"]).encode() in content


def test_trackers_receive_no_text_code_or_host_details(tracked_directory, tiny_bert):
    wandb_files = [path for path in tracked_directory.glob("run/only/wandb/**/*") if path.is_file()]
    for path in (tracked_directory / "mlflow.db", *wandb_files):
        assert MARKER.encode() not in path.read_bytes(), path
    assert not list(tracked_directory.glob("run/only/wandb/*/files/*"))
    for path in (tracked_directory / "mlflow.db", *list_wandb_logs(tracked_directory)):
        for host_detail in (str(tiny_bert), "script.py", sys.executable, platform.release()):
            assert host_detail.encode() not in path.read_bytes(), (path, host_detail)


def test_unreachable_tracker_is_dropped_with_one_warning(tmp_path):
    variables = {"MLFLOW_TRACKING_URI": "http://127.0.0.1:5000", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}
    output = run_isolated_script(tmp_path, UNREACHABLE_TRACKER_SCRIPT, no_proxy="127.0.0.1", **variables)
    assert output.count("continuing without the tracker mlflow") == 1


@pytest.mark.parametrize("name", ["mlflow", "wandb"])
def test_missing_extra_is_reported_before_any_work(name, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(UserError, match=rf"install radt5-jax\[{name}\]"):
        radt5_jax.train("demo", out=tmp_path / "run", overrides=[f"trackers=[{name}]"])
    assert not (tmp_path / "run").exists()
