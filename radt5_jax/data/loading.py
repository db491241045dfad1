"""Selects and reads the data files that a recipe uses."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from radt5_jax.config.schema import Recipe, StageConfig
from radt5_jax.console import log_info
from radt5_jax.data.directory import DataFile, find_data_files
from radt5_jax.data.records import read_records
from radt5_jax.data.retrieval import RetrievalIndex
from radt5_jax.data.sources import read_source
from radt5_jax.data.synthetic import generate_demo_corpus
from radt5_jax.errors import UserError
from radt5_jax.storage import PathLike
from radt5_jax.tasks import Record

_DEMO_CORPUS_PATH = "the demo corpus"  # Stands for the path of a generated file in messages.


def read_corpus(
    recipe: Recipe, data_directory: PathLike | None, file_filter: Callable[[DataFile], bool] = lambda _: True
) -> dict[DataFile, list[Record]]:
    """Returns the records of every file that a stage of `recipe` trains on or evaluates and `file_filter` accepts.

    Without `data_directory` and `recipe.sources`, it returns the demo corpus. A file of an unlabelled task gets no
    records, since `attach_unlabelled_texts` streams it. Raises UserError if a task or a corpus has no file, or if a
    file is invalid.
    """
    tasks = recipe.all_tasks
    used_tasks = recipe.used_tasks
    sources = {
        DataFile(source.task, "train", name, source.uri): source
        for name, source in recipe.sources.items()
        if source.task in used_tasks
    }
    for file in sources:
        if tasks[file.task].is_unlabelled:
            raise UserError(f"sources.{file.name}: {file.task} reads only files; save it as DIR/{file.key}.parquet")
    demo_records = _generate_demo_files(used_tasks) if data_directory is None and not sources else {}
    directory_files = []
    if data_directory is not None:
        directory_files = [file for task in used_tasks for file in find_data_files(data_directory, task)]
    files = [*demo_records, *directory_files, *sources]

    key_counts = Counter(file.key for file in files)
    if duplicate_keys := [key for key, count in key_counts.items() if count > 1]:
        raise UserError(f"{duplicate_keys[0]} is both a file and an entry of the recipe's `sources`; rename one")
    training_files = {file for stage in recipe.stages.values() for file in select_training_files(recipe, stage, files)}
    if missing_tasks := set(used_tasks) - {file.task for file in files}:
        raise UserError(f"{data_directory or _DEMO_CORPUS_PATH} has no files for the task {min(missing_tasks)!r}")

    # The default train file is read even if no stage trains on it, for the baselines and the leakage check.
    unused_files = {file for file in files if file.split == "train" and file.name and file not in training_files}
    if unused_keys := [file.key for file in directory_files if file in unused_files]:
        log_info(f"not trained on, since no stage lists them under `corpora`: {', '.join(unused_keys)}")

    def read_file(file: DataFile) -> list[Record]:
        if tasks[file.task].is_unlabelled:
            return []
        if file in demo_records:
            return demo_records[file]
        if source := sources.get(file):
            return read_source(source.uri, tasks[file.task], split=source.split, columns=source.columns)
        return read_records(file.path, tasks[file.task], columns=recipe.columns)

    return {file: read_file(file) for file in files if file not in unused_files and file_filter(file)}


def _generate_demo_files(task_names: Sequence[str]) -> dict[DataFile, list[Record]]:
    return {
        DataFile(task_name, split, "", _DEMO_CORPUS_PATH): records
        for task_name, splits in generate_demo_corpus().items()
        if task_name in task_names
        for split, records in splits.items()
    }


def select_training_files(recipe: Recipe, stage: StageConfig, files: Sequence[DataFile]) -> list[DataFile]:
    """Returns those of `files` that `stage` trains on, in the order of its tasks.

    An entry of `stage.corpora` is `train.NAME` for all tasks, or `TASK/train.NAME` for one. Raises UserError if an
    entry matches no file, or if a task is left without a file.
    """
    if not stage.is_training_stage:
        return []
    candidates = [file for task in stage.mixed_tasks for file in files if file.task == task and file.split == "train"]
    hint = f"; available: {', '.join(file.key for file in candidates)}" if candidates else ""
    for name in stage.corpora or ():
        if not any(_has_corpus_name(file, name) for file in candidates):
            raise UserError(f"`corpora` lists {name}, which matches no data file{hint}")
    corpus_names = stage.corpora or ("train", *(f"train.{name}" for name in recipe.sources))
    selected_files = [file for file in candidates if any(_has_corpus_name(file, name) for name in corpus_names)]
    for task in stage.mixed_tasks:
        if not any(file.task == task for file in selected_files):
            raise UserError(f"the data has no {task}/train file, and `corpora` lists no other file of that task{hint}")
    return selected_files


def _has_corpus_name(file: DataFile, name: str) -> bool:
    return file.key in (name, f"{file.task}/{name}")


def build_retrieval_index(recipe: Recipe, records_by_file: Mapping[DataFile, list[Record]]) -> RetrievalIndex | None:
    """Returns an index of the `summarize` training records, or None if `recipe` uses no retrieved examples.

    Raises UserError if the index is required and `records_by_file` has no such records.
    """
    if not recipe.context.examples or "summarize" not in recipe.used_tasks:
        return None
    train_records = [record for file, records in records_by_file.items() if is_indexed(file) for record in records]
    if not train_records:
        raise UserError(
            f"context.examples={recipe.context.examples} retrieves from summarize/train, which the data does not have"
        )
    return RetrievalIndex.from_records(recipe.all_tasks["summarize"], train_records)


def is_indexed(file: DataFile) -> bool:
    """Returns whether the retrieval index includes the records of `file`."""
    return file.task == "summarize" and file.split == "train"
