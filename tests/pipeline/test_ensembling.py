"""`radt5 ensemble`, on a grid of BERTs, a T5 and a probe."""

import shutil

import pytest
from typer.testing import CliRunner

import radt5_jax
from radt5_jax import UserError
from radt5_jax.cli import app
from radt5_jax.storage import read_json, write_records
from tests.support import tiny

TRAIN_OVERRIDES = ["train={learning_rate: 0.003, batch_size: 16, max_buckets: 1, epochs: 2}", "truncate.source=64"]


def train_grid(model, data_directory, output_directory, seeds="[0, 1]"):
    overrides = [f"model={model}", *TRAIN_OVERRIDES, f"grid.seed={seeds}"]
    return radt5_jax.train("uu_tails", data=data_directory, out=output_directory, overrides=overrides)


def get_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def shared_workspace(tmp_path_factory, tiny_bert, tiny_t5):
    directory = tmp_path_factory.mktemp("ensemble")
    data_directory = tiny.write_corpus(directory / "data", train=96, dev=90, test=30)
    train_grid(tiny_bert, data_directory, directory / "grid")
    t5_overrides = [f"model={tiny_t5}", *TRAIN_OVERRIDES]
    radt5_jax.train("uu_tails", data=data_directory, out=directory / "t5", overrides=t5_overrides)
    embedding = f"words:{tiny.write_word_vectors(directory / 'glove.txt')}"
    radt5_jax.probe(data_directory, task="nli", out=directory / "probes", embeddings=[embedding], heads=["logistic"])
    members = [directory / name for name in ("grid", "t5", "probes")]
    radt5_jax.ensemble(members, task="nli", data=data_directory, out=directory / "ensemble", second_level_bert=True)
    return directory


@pytest.fixture
def workspace(shared_workspace):
    """A grid of two BERTs, a T5, a probe and their ensemble. A test that modifies these shared files fails."""
    modification_times = get_modification_times(shared_workspace)
    yield shared_workspace
    assert get_modification_times(shared_workspace) == modification_times


def test_grid_resumes_only_its_unfinished_members(workspace, tiny_bert, tmp_path):
    grid_directory = shutil.copytree(workspace / "grid", tmp_path / "grid")
    finished_path = grid_directory / "seed-0/nli/predictions/nli.dev.jsonl"
    retrained_path = grid_directory / "seed-1/nli/predictions/nli.dev.jsonl"
    finished_mtime = finished_path.stat().st_mtime_ns
    expected_text = retrained_path.read_text()
    shutil.rmtree(grid_directory / "seed-1")
    with pytest.raises(UserError, match=r"1 members .* have not begun"):
        radt5_jax.predict(grid_directory, workspace / "data/nli/test.jsonl", task="nli")

    grid = train_grid(tiny_bert, workspace / "data", grid_directory)
    assert list(grid.results()) == ["seed-0/nli", "seed-1/nli"]
    assert finished_path.stat().st_mtime_ns == finished_mtime
    assert retrained_path.read_text() == expected_text
    assert finished_path.read_text() != expected_text
    with pytest.raises(UserError, match="has the member seed-1, and this grid does not"):
        train_grid(tiny_bert, workspace / "data", grid_directory, seeds="[0, 2]")
    radt5_jax.report([grid_directory], tmp_path / "report.html")
    assert "2 seeds" in (tmp_path / "report.html").read_text()


def test_dev_score_omits_files_that_selected_a_checkpoint(workspace, tiny_bert, tmp_path):
    assert read_json(workspace / "ensemble/ensemble.json")["methods"]["average"]["dev"]["value"] > 0
    data_directory = shutil.copytree(workspace / "data", tmp_path / "data")
    overrides = [f"model={tiny_bert}", *TRAIN_OVERRIDES, "train.keep=best", "train.eval_every=4", "grid.seed=[0]"]
    radt5_jax.train("uu_tails", data=data_directory, out=tmp_path / "best", overrides=overrides)
    members = [tmp_path / "best", workspace / "grid/seed-1"]
    result = radt5_jax.ensemble(members, task="nli", data=data_directory, out=tmp_path / "biased")
    assert result["selection_files"] == ["nli/dev"]
    assert {method["dev"]["value"] for method in result["methods"].values()} == {None}

    (data_directory / "nli/dev.jsonl").rename(data_directory / "nli/dev.old.jsonl")
    (data_directory / "nli/test.jsonl").rename(data_directory / "nli/dev.new.jsonl")
    result = radt5_jax.ensemble(members, task="nli", data=data_directory, out=tmp_path / "unbiased")
    assert result["selection_files"] == ["nli/dev.old"]
    assert result["methods"]["average"]["dev"]["value"] is not None


def test_moved_ensemble_reproduces_its_test_scores(workspace, tmp_path):
    moved = shutil.copytree(workspace, tmp_path / "moved")
    manifest = read_json(moved / "ensemble/ensemble.json")
    test_file = moved / "data/nli/test.jsonl"
    output_path = tmp_path / "predictions.jsonl"
    member_names = [member["name"] for member in manifest["members"]]
    assert member_names == ["seed-0/nli", "seed-1/nli", "t5/nli", "words-glove.txt-logistic"]
    for method in (manifest["chosen"], "knn_svm_nb_lr", "second_level_bert"):
        overrides = [] if method == manifest["chosen"] else [f"method={method}"]
        radt5_jax.predict(moved / "ensemble", test_file, task="nli", out=output_path, overrides=overrides)
        accuracy = radt5_jax.score(output_path, "nli", test_file)["metrics"]["accuracy"]
        assert accuracy == pytest.approx(manifest["methods"][method]["test"]["nli/test"]["accuracy"])

    (moved / "t5/nli/log.jsonl").write_text('{"loss": 1}\n')
    with pytest.raises(UserError, match="was retrained"):
        radt5_jax.predict(moved / "ensemble", test_file, task="nli", overrides=["method=average"])


def test_saved_probabilities_of_different_records_are_not_reused(workspace, tmp_path):
    """The records are reversed but the ids keep their order, so only the text shows the difference."""
    for split in ("dev", "test"):
        records = tiny.read_jsonl(workspace / f"data/nli/{split}.jsonl")
        ids = [record["id"] for record in records]
        reversed_records = [record | {"id": record_id} for record, record_id in zip(records[::-1], ids, strict=True)]
        write_records(tmp_path / f"data/nli/{split}.jsonl", reversed_records)
    members = [workspace / "grid", workspace / "probes"]
    manifest = radt5_jax.ensemble(members, task="nli", data=tmp_path / "data", out=tmp_path / "out")
    original_manifest = read_json(workspace / "ensemble/ensemble.json")
    expected_accuracies = {member["name"]: member["dev"] for member in original_manifest["members"]}
    for member in manifest["members"]:
        assert member["dev"] == expected_accuracies[member["name"]]


@pytest.mark.parametrize("member_name", ["grid", "probes"])
def test_member_trained_on_the_dev_records_is_rejected(workspace, tmp_path, member_name):
    write_records(tmp_path / "data/nli/dev.jsonl", tiny.read_jsonl(workspace / "data/nli/train.jsonl"))
    members = [workspace / member_name, workspace / "t5"]
    with pytest.raises(UserError, match=f"{member_name}/.* trained on records that the ensemble holds out"):
        radt5_jax.ensemble(members, task="nli", data=tmp_path / "data", out=tmp_path / "out")


def test_members_are_rejected_after_their_data_is_resplit(workspace, tmp_path):
    data_directory = shutil.copytree(workspace / "data", tmp_path / "data")
    radt5_jax.probe(data_directory, task="nli", out=tmp_path / "probes", embeddings=[f"words:{workspace}/glove.txt"])
    arguments = {"task": "nli", "data": data_directory, "out": tmp_path / "out"}

    # Without the training file, the members are still valid on the files that they were scored on.
    (data_directory / "nli/train.jsonl").rename(tmp_path / "train.jsonl")
    assert len(radt5_jax.ensemble([tmp_path / "probes"], **arguments)["members"]) == 2

    (data_directory / "nli/dev.jsonl").rename(data_directory / "nli/train.jsonl")
    (tmp_path / "train.jsonl").rename(data_directory / "nli/dev.jsonl")
    with pytest.raises(UserError, match="may have been trained on nli/dev"):
        radt5_jax.ensemble([tmp_path / "probes"], **arguments)


def test_report_shows_ensembles_and_probes_with_or_without_runs(workspace, tmp_path):
    page_path = tmp_path / "page.html"
    _, *table_paths = radt5_jax.report([workspace / "ensemble", workspace / "probes"], page_path, tables=tmp_path)
    assert "drop_out_average" in page_path.read_text()
    assert "Probes on frozen embeddings" in page_path.read_text()
    assert "minus best single" in (tmp_path / "ensemble-ensembles.tex").read_text()
    assert len(table_paths) == 9

    radt5_jax.report([workspace / "t5", workspace / "probes/words-glove.txt-logistic"], page_path)
    assert "Stages against tasks" in page_path.read_text()
    assert "word overlap" in page_path.read_text()


def test_command_prints_the_method_table(workspace, tmp_path):
    arguments = ["ensemble", f"{workspace}/grid", "--task=nli", f"--data={workspace}/data", f"--out={tmp_path}"]
    output = CliRunner().invoke(app, arguments, env={"COLUMNS": "160"}, catch_exceptions=False).output
    for expected in ("best_single", "drop_out_average", "svm_lr", "minus best single"):
        assert expected in output


def test_invalid_arguments_are_rejected(workspace, tiny_data, tmp_path):
    members = [workspace / "grid"]
    with pytest.raises(UserError, match=r"no member reaches --cutoff 1\.0"):
        radt5_jax.ensemble(members, task="nli", data=workspace / "data", out=tmp_path, cutoff=1.0)
    with pytest.raises(UserError, match="stacking requires at least 10"):
        radt5_jax.ensemble(members, task="nli", data=tiny_data, out=tmp_path)
    with pytest.raises(UserError, match=r"contains run\.json"):
        radt5_jax.ensemble(members, task="nli", data=workspace / "data", out=workspace / "t5")
