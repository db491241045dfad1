"""`radt5 audit`: statistics and leakage checks for a data directory."""

from collections.abc import Mapping
from dataclasses import replace

from radt5_jax.config.loading import load_recipe
from radt5_jax.data.audit import CorpusAudit, count_record_identifiers
from radt5_jax.data.directory import find_data_files
from radt5_jax.data.features import audit_corpus, tokenize_corpus
from radt5_jax.data.lineage.checking import audit_lineage
from radt5_jax.data.lineage.digests import read_digests
from radt5_jax.data.records import read_records
from radt5_jax.data.unlabelled.corpus import attach_unlabelled_texts, count_unlabelled_identifiers
from radt5_jax.errors import UserError
from radt5_jax.inference.loading import open_model
from radt5_jax.inference.source import attach_task_heads
from radt5_jax.storage import PathLike


def audit_directory(
    data: PathLike, *, recipe: str = "summarize", model: str | None = None, columns: Mapping[str, str] | None = None
) -> CorpusAudit:
    """Returns the audit of every task file in the directory `data`, including files that `recipe` does not use.

    `recipe` provides custom tasks, column mappings and the tokenizer; `columns` and `model` override the last two.
    If the model is a run or an export, the dev and test files are also audited against what it was trained on.
    Raises UserError if `data` has no task file or a file is invalid.
    """
    config = load_recipe(recipe)
    source = open_model(model or config.model, require_weights=False)
    tasks = {name: task for name, task in config.all_tasks.items() if task.labels or source.family.is_generative}
    files = [file for task_name in tasks for file in find_data_files(data, task_name)]
    if not files:
        raise UserError(f"{data} has no <task>/train, dev or test file for any of {', '.join(tasks)}")
    column_mapping = config.columns | dict(columns or {})
    records = {
        file: []
        if tasks[file.task].is_unlabelled
        else read_records(file.path, tasks[file.task], columns=column_mapping)
        for file in files
    }
    tokenizer = attach_task_heads(source, list(tasks.values()), seed=0).load_tokenizer()
    corpus = tokenize_corpus(records, tasks, tokenizer)
    corpus = attach_unlabelled_texts(corpus, config.model_copy(update={"columns": column_mapping}), data)
    audit = audit_corpus(corpus, tokenizer)
    identifiers = {
        file.key: count_unlabelled_identifiers(file, column_mapping)
        if tasks[file.task].is_unlabelled
        else count_record_identifiers(file_records)
        for file, file_records in records.items()
    }
    lineage = audit_lineage(read_digests(source.location, source.trained_on), records, tasks)
    return replace(
        audit,
        model_leaks=lineage.leaks,
        notes=audit.notes + lineage.notes,
        not_checked=audit.not_checked + lineage.not_checked,
        identifiers=identifiers,
    )
