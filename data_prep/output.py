"""The result of an import, and the code that writes it to a data directory."""

import glob
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest

from etils import epath

from radt5_jax.artifacts.formats import DATA_MANIFEST, read_manifest, write_manifest
from radt5_jax.data.directory import find_data_files, validate_corpus_name
from radt5_jax.errors import UserError
from radt5_jax.outputs.directories import OutputDirectory
from radt5_jax.outputs.transaction import recover_directory
from radt5_jax.outputs.validation import ReplacePolicy, validate_shared_directory
from radt5_jax.storage import PathLike, encode_jsonl, get_absolute_path, write_records
from radt5_jax.tasks import Record


@dataclass(frozen=True)
class ImportResult:
    """The records of one task. Every input row is either in `splits` or counted in `skip_counts`."""

    task: str
    splits: Mapping[str, list[Record]]  # By file stem: `train`, or `test.biosses` for a named corpus.
    skip_counts: Counter[str] = field(default_factory=Counter)  # By reason.
    notes: tuple[str, ...] = ()
    identifiers_removed: bool = False  # Whether identifiers in the text were replaced with placeholders.

    @property
    def record_count(self) -> int:
        """The number of records in all splits."""
        return sum(len(records) for records in self.splits.values())

    def format_summary(self) -> list[str]:
        """Returns a line with the row counts, followed by one line per skip reason."""
        skip_count = self.skip_counts.total()
        lines = [f"read {self.record_count + skip_count:,}, kept {self.record_count:,}, skipped {skip_count:,}"]
        lines += [f"  skipped {count:,}: {reason}" for reason, count in self.skip_counts.most_common()]
        return lines

    def format_report(self, data_directory: PathLike) -> list[str]:
        """Returns the lines of `format_summary`, one line per file in `data_directory`, and the notes."""
        lines = self.format_summary()
        for stem, records in self.splits.items():
            if records:
                lines.append(f"{len(records):>9,}  {epath.Path(data_directory) / self.task / stem}.jsonl")
        return lines + [f"note: {note}" for note in self.notes]


def validate_data_directory(data_directory: PathLike) -> None:
    """Raises UserError if data files cannot be written to `data_directory`. Call it before any work."""
    validate_shared_directory(data_directory)


def save_result(
    result: ImportResult,
    data_directory: PathLike,
    *,
    corpus_name: str | None = None,
    inputs: Sequence[PathLike | None] = (),
    overwrite: bool = False,
) -> list[str]:
    """Saves `result` as `save_results` does, and returns the lines to print.

    `corpus_name` replaces the corpus name in each of its file stems.
    """
    if corpus_name is not None:
        result = replace(result, splits=_rename_corpus(result.splits, corpus_name))
    save_results([result], data_directory, inputs, overwrite=overwrite)
    return result.format_report(data_directory)


def save_results(
    results: Sequence[ImportResult],
    data_directory: PathLike,
    inputs: Sequence[PathLike | None],
    *,
    overwrite: bool = False,
) -> None:
    """Writes each split of `results` to `data_directory/<task>/<stem>.jsonl`.

    All files are written, or none. The previous file of an empty split is deleted, as it would overlap the new splits.
    Raises UserError if a result is empty, if a file is one of `inputs`, or if an existing file has different records
    and `overwrite` is false.
    """
    validate_data_directory(data_directory)
    directory = get_absolute_path(data_directory)
    policy = ReplacePolicy("radt5-prep", inputs, overwrite=True)  # `_plan_files` applies `overwrite`.
    recover_directory(directory)
    records_by_name: dict[str, list[Record]] = {}
    for result in results:
        if not result.record_count:
            details = "; ".join(line.strip() for line in (*result.format_summary(), *result.notes))
            raise UserError(f"nothing to import: {details}")
        records_by_name |= _plan_files(result, directory, policy, overwrite)

    output = OutputDirectory(directory, policy, patterns=[glob.escape(name) for name in records_by_name])
    with output.stage_files(private=True) as staging_directory:
        write_manifest(epath.Path(staging_directory / DATA_MANIFEST), _build_manifest(results, directory))
        for name, records in records_by_name.items():
            if records:
                write_records(staging_directory / name, records)


def _build_manifest(results: Sequence[ImportResult], directory: epath.Path) -> dict[str, list[str]]:
    """Returns the manifest of `directory` after `results` are saved. It lists the files without identifiers by key."""
    manifest_path = directory / DATA_MANIFEST
    keys = set(read_manifest(manifest_path).get("identifiers_removed", ()) if manifest_path.exists() else ())
    for result in results:
        for stem, records in result.splits.items():
            if records and result.identifiers_removed:
                keys.add(f"{result.task}/{stem}")
            else:
                keys.discard(f"{result.task}/{stem}")
    return {"identifiers_removed": sorted(keys)} if keys else {}


def _rename_corpus(splits: Mapping[str, list[Record]], corpus_name: str) -> dict[str, list[Record]]:
    """Returns `splits` keyed by `<split>.<corpus_name>`, or by `<split>` if `corpus_name` is empty."""
    if corpus_name:
        validate_corpus_name(corpus_name)
    renamed_splits = {}
    for stem, records in splits.items():
        split = stem.partition(".")[0]
        new_stem = f"{split}.{corpus_name}".rstrip(".")
        if new_stem in renamed_splits:
            raise UserError(f"--name {corpus_name!r} maps two files to {new_stem}.jsonl; import them separately")
        renamed_splits[new_stem] = records
    return renamed_splits


def _plan_files(
    result: ImportResult, directory: epath.Path, policy: ReplacePolicy, overwrite: bool
) -> dict[str, list[Record]]:
    """Returns the records of `result` by relative path. Raises UserError if an existing file must not be replaced."""
    existing_files = find_data_files(directory, result.task) if directory.exists() else []
    existing_paths = {file.key: epath.Path(file.path) for file in existing_files}
    for stem, records in result.splits.items():
        path = existing_paths.get(f"{result.task}/{stem}")
        if path is None:
            continue
        policy.validate_not_input(path)
        if path.suffix != ".jsonl":
            raise UserError(f"{path}: has the same name as an output file; move it, or pass --name NAME")
        if not overwrite and not _has_same_records(path, records):
            raise UserError(f"{path}: contains different records; pass --name NAME to keep both, or --overwrite")
    return {f"{result.task}/{stem}.jsonl": records for stem, records in result.splits.items()}


def _has_same_records(path: epath.Path, records: list[Record]) -> bool:
    with path.open("rb") as stream:
        return all(old_line == new_line for old_line, new_line in zip_longest(stream, encode_jsonl(records)))
