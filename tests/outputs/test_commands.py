"""Gives every command each kind of wrong output path, and checks that it changes no file."""

import os
import shlex
import shutil
import stat
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

import pytest
from typer.testing import CliRunner

from radt5_jax import UserError, cli
from radt5_jax.outputs.record_formats import write_formatted_records
from radt5_jax.tables.reader import read_table
from radt5_prep import cli as prep_cli
from tests.support import tiny

APPS = {"radt5": cli.app, "radt5-prep": prep_cli.app}


@dataclass(frozen=True)
class Command:
    line: str  # Ends with the option that takes the output path.
    input_path: str
    output_path: str = ""  # Of the command's previous output in the workspace.
    edited_file: str = ""  # A glob below `output_path`, for a directory.


FILE_COMMANDS = {
    "predict": Command(
        "radt5 predict probes/words-glove.txt-logistic pairs.csv --task nli --out", "pairs.csv", "p.csv"
    ),
    "label": Command("radt5 label reports.csv --column findings --out", "reports.csv", "labels.csv"),
    "submission": Command("radt5 submission p.csv --task nli --out", "p.csv", "submission.csv"),
    "report": Command("radt5 report run --out", "run/run.json", "report.html"),
    "derive": Command("radt5-prep derive data --only nli --review", "data/summarize/train.jsonl", "review.csv"),
}
DIRECTORY_COMMANDS = {
    "train": Command("radt5 train summarize model=model train.steps=1 --data corpus --out", "corpus"),
    "export": Command("radt5 export model --out", "model", "export", "README.md"),
    "probe": Command(
        "radt5 probe --task nli --data corpus --embedding words:glove.txt --head logistic --head logistic:0.1 --out",
        "corpus",
        "probes",
        "*/result.json",
    ),
    "ensemble": Command("radt5 ensemble probes --task nli --data corpus --out", "probes", "ensemble", "ensemble.json"),
    "tables": Command("radt5 report probes --out probes.html --tables", "probes", "tables", "*.md"),
    "import": Command("radt5-prep import table reports.csv --out", "reports.csv", "data", "summarize/train.jsonl"),
    "import-corpus": Command("radt5-prep import mqp mqp.csv --out", "mqp.csv", "mqp", "paraphrase/train*.jsonl"),
    "import-mimic": Command("radt5-prep import mimic-cxr reports.csv --out", "reports.csv"),
    "download": Command("radt5-prep download mqp --mirror file:///missing --out", "mqp.csv"),
}
COMMANDS = FILE_COMMANDS | DIRECTORY_COMMANDS
EXPORT_WITH_REPORTS = Command(
    "radt5 export model context.examples=1 index=corpus/summarize/train.jsonl --with-reports --out", "model"
)
SETUP_ORDER = ("import", "import-corpus", "probe", "ensemble", "tables", "export", *FILE_COMMANDS)

# These only add files under names of their own, so a directory with other content is not a wrong destination.
SHARED_DIRECTORY_COMMANDS = ("probe", "tables", "import", "import-corpus", "import-mimic", "download")


def run_command(command, output_path, *options):
    program, *arguments = shlex.split(command.line)
    return CliRunner().invoke(APPS[program], [*arguments, str(output_path), *options], catch_exceptions=False)


def read_tree(directory=Path()):
    """Returns the mode of each path below `directory`, with the content of each file."""
    return {path: (path.lstat().st_mode, path.is_file() and path.read_bytes()) for path in directory.rglob("*")}


def assert_refused(command, output_path, *options):
    expected_tree = read_tree()
    with pytest.raises(UserError) as error:
        run_command(command, output_path, *options)
    assert str(error.value).startswith(("cannot write", "cannot replace")) or "--overwrite" in str(error.value)
    assert "\n" not in str(error.value)
    assert read_tree() == expected_tree


@pytest.fixture(scope="module")
def template(tmp_path_factory, tiny_t5, reference_run):
    """A directory with the inputs of every command, and an output of each."""
    directory = tmp_path_factory.mktemp("template")
    with chdir(directory):
        shutil.copytree(tiny_t5, "model")
        shutil.copytree(reference_run, "run")
        tiny.write_corpus(directory / "corpus", train=48, dev=45, test=9)
        tiny.write_word_vectors(directory / "glove.txt")
        for name, source in {"reports.csv": "summarize/train", "pairs.csv": "nli/test"}.items():
            with open(name, "wb") as stream:
                write_formatted_records(stream, ".csv", tiny.read_jsonl(directory / f"corpus/{source}.jsonl"))
        Path("mqp.csv").write_text("".join(f"1,Is {n} high?,Is {n} {n % 2}?,{n % 2}\n" for n in range(40)))
        Path("notes").mkdir()
        for name in ("notes.csv", "notes.html", "notes/README.md"):
            Path(name).write_text("id,note\n1,by the user\n")
        for name in SETUP_ORDER:
            assert run_command(COMMANDS[name], COMMANDS[name].output_path).exit_code == 0
    return directory


@pytest.fixture(autouse=True)
def workspace(template, tmp_path, monkeypatch):
    """Makes a copy of the template the working directory, so that every previous output has been moved."""
    monkeypatch.chdir(shutil.copytree(template, tmp_path / "workspace"))


def append_line(path):
    with open(path, "a") as file:
        file.write("\n")
    return path


def link_to(target, name, create_link=os.symlink):
    create_link(target, name)
    return name


def make_read_only_directory():
    os.mkdir("read-only", 0o555)
    return "read-only"


def make_directory(name):
    os.mkdir(name)
    return name


# Each takes a command and the suffix of its output, and returns the path.
INPUT_ALIASES = {
    "input": lambda command, _: command.input_path,
    "symlink to input": lambda command, suffix: link_to(command.input_path, f"link{suffix}"),
    "input under symlink": lambda command, _: f"{link_to('.', 'link')}/{command.input_path}",
    "hard link to input": lambda command, suffix: link_to(command.input_path, f"link{suffix}", os.link),
}
UNWRITABLE_FILES = {
    "directory": lambda _, suffix: make_directory(f"directory{suffix}"),
    "model directory": lambda *_: "model",
    "read-only directory": lambda _, suffix: f"{make_read_only_directory()}/new/out{suffix}",
    "under a file": lambda _, suffix: f"notes.csv/out{suffix}",
    "unknown suffix": lambda *_: "out.docx",
    "no suffix": lambda *_: "out",
}
PROTECTED_FILES = {
    "data file": lambda *_: "data/summarize/test.jsonl",
    "data file without a manifest": lambda *_: "corpus/nli/train.jsonl",
    "new data file": lambda _, suffix: f"data/summarize/dev.new{suffix}",
    "run manifest": lambda *_: "run/run.json",
    "run log": lambda *_: "run/second/log.jsonl",
    "run predictions": lambda *_: "run/second/predictions/nli.test.jsonl",
    "model file": lambda *_: "model/tokenizer.json",
    "unrelated file": lambda _, suffix: f"notes{suffix}",
    "symlink to unrelated file": lambda _, suffix: link_to("notes.csv", f"link{suffix}"),
    "edited output": lambda command, _: append_line(command.output_path),
    "renamed copy": lambda command, suffix: shutil.copy(command.output_path, f"backup{suffix}"),
    "output of another command": lambda command, _: (
        "review.csv" if command.output_path == "labels.csv" else "labels.csv"
    ),
}


@pytest.mark.parametrize("name", FILE_COMMANDS)
def test_wrong_output_file_is_refused(name, subtests):
    command = FILE_COMMANDS[name]
    for case, create_path in (INPUT_ALIASES | UNWRITABLE_FILES | PROTECTED_FILES).items():
        with subtests.test(case):
            path = create_path(command, Path(command.output_path).suffix)
            assert_refused(command, path)
            # The input of `report` is a directory. Replacing a hard link to one of its files does not change it.
            if case not in PROTECTED_FILES and (name, case) != ("report", "hard link to input"):
                assert_refused(command, path, "--overwrite")
        for link in Path().glob("link*"):
            link.unlink()
        if case == "edited output":
            Path(command.output_path).write_bytes(Path(command.output_path).read_bytes()[:-1])


@pytest.mark.parametrize("name", DIRECTORY_COMMANDS)
def test_wrong_output_directory_is_refused(name, subtests):
    command = DIRECTORY_COMMANDS[name]
    paths = ["notes.csv", "notes.csv/out", "mqp.csv", make_read_only_directory(), "read-only/new"]
    if name not in ("tables", "download"):
        paths += ["model", link_to("model", "link"), "export" if name == "ensemble" else "ensemble"]
        paths += [] if name == "train" else ["run"]
    if name not in SHARED_DIRECTORY_COMMANDS:
        paths += [command.input_path, "data", "data/summarize", "run/second", "notes", "tables"]
    for path in paths:
        with subtests.test(path):
            expected_tree = read_tree()
            with pytest.raises(UserError, match=r"cannot write|not empty"):
                run_command(command, path)
            assert read_tree() == expected_tree


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.release if name == "ensemble" else ()) for name in SETUP_ORDER]
)
def test_rerun_replaces_an_unedited_output_and_an_edit_requires_overwrite(name):
    command = COMMANDS[name]
    expected_paths = read_tree().keys()
    assert run_command(command, command.output_path).exit_code == 0
    assert read_tree().keys() == expected_paths

    path = Path(command.output_path)
    edited_path = min(path.glob(command.edited_file)) if command.edited_file else path
    expected_content = edited_path.read_bytes()
    append_line(edited_path)
    assert_refused(command, path)
    assert run_command(command, path, "--overwrite").exit_code == 0
    assert edited_path.read_bytes() == expected_content


@pytest.mark.parametrize(
    ("line", "output_path"),
    [
        ("radt5 export model --out", "model"),
        ("radt5 export export --out", "export"),
        ("radt5 export run/second --out", "run"),
        ("radt5 predict model pairs.csv --task nli --out", "model/config.json"),
        ("radt5 ensemble probes --task nli --data corpus --out", "probes/words-glove.txt-logistic"),
        ("radt5-prep import table data/summarize/train.jsonl --out", "data"),
        ("radt5-prep import table data/summarize/dev.jsonl --dev 0 --test 0 --out", "data"),
        ("radt5-prep import table hard-link.jsonl --out", "data"),
    ],
)
def test_overwrite_never_replaces_an_input(line, output_path):
    os.link("data/summarize/train.jsonl", "hard-link.jsonl")
    shutil.copy("data/summarize/train.jsonl", "data/summarize/dev.jsonl")
    assert_refused(Command(line, ""), output_path, "--overwrite")


def test_export_retains_the_users_files_and_deletes_its_own_stale_files():
    run_command(EXPORT_WITH_REPORTS, "export")
    Path("export/LICENSE").write_text("by the user")
    run_command(COMMANDS["export"], "export")
    assert Path("export/LICENSE").read_text() == "by the user"
    assert not Path("export/training-reports.jsonl").exists()


def test_overwrite_replaces_an_edit_in_an_export_or_report_inside_its_run():
    for line, output_path, edited_path in [
        ("radt5 export run --out", "run/export", "run/export/README.md"),
        ("radt5 report run --out", "run/report.html", "run/report.html"),
    ]:
        run_command(Command(line, ""), output_path)
        Path(edited_path).write_text("by the user")
        run_command(Command(line, ""), output_path, "--overwrite")
        assert Path(edited_path).read_text() != "by the user"


@pytest.mark.parametrize("suffix", [".jsonl", ".json", ".CSV", ".tsv", ".csv.gz", ".parquet", ".xlsx"])
def test_predictions_in_every_format_give_the_same_scores(suffix):
    score_command = Command("radt5 score --task nli --references pairs.csv --json", "")
    run_command(FILE_COMMANDS["predict"], f"new{suffix}")
    assert len(read_table(f"new{suffix}", ["id", "prediction", "probabilities"]).rows) == 9
    assert run_command(score_command, f"new{suffix}").stdout == run_command(score_command, "p.csv").stdout


def test_files_with_report_text_are_owner_only(tiny_data):
    run_command(EXPORT_WITH_REPORTS, "export")
    run_command(FILE_COMMANDS["report"], "report.html", "--examples", "--data", str(tiny_data))
    patterns = ["p.csv", "review.csv", "report.html", "export/training-reports.jsonl", "data", "data/*/", "data/*/*"]
    patterns += ["run/*/predictions/*", "ensemble/predictions/*", "probes/*/predictions/*"]
    for pattern in patterns:
        assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in Path().glob(pattern)} == {0}, pattern
