"""Reads records from Hugging Face Datasets (`hf:`) or TensorFlow Datasets (`tfds:`)."""

import logging
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from radt5_jax.data.records import OPTIONAL_FIELDS, parse_records
from radt5_jax.errors import TransientError, UserError
from radt5_jax.tables.columns import ColumnSpec, normalize_column_name
from radt5_jax.tables.reader import Row, build_table_from_objects, read_table
from radt5_jax.tasks import Record, Task

LoadedSplit = tuple[list[Row], Mapping[str, Any]]  # The rows, and the library's feature type of each column.

logger = logging.getLogger(__name__)


def read_source(uri: str, task: Task, *, split: str, columns: Mapping[str, str] | None = None) -> list[Record]:
    """Returns the records of `task` in `split` of the dataset `hf:NAME[:CONFIG]` or `tfds:NAME[/CONFIG]`.

    NAME may be a local directory, and `columns` maps field names to column names. Rows with an empty field are
    skipped with a warning. Raises UserError if the dataset cannot be read, or has no usable rows.
    """
    column_spec = ColumnSpec(uri, [*task.input_fields, task.target], OPTIONAL_FIELDS, columns or {})
    rows, features = _load_split(uri, split, column_spec)
    _decode_class_labels(rows, features)
    column_names = list(rows[0]) if rows else []
    has_label_column = "label" in map(normalize_column_name, column_names)
    if has_label_column and task.target not in column_spec.find_fields(column_names):
        # GLUE names every target column "label", even the score of STS-B.
        column_spec = replace(column_spec, mapping={task.target: "label", **column_spec.mapping})

    skip_counts: Counter[str] = Counter()
    records = parse_records(build_table_from_objects(rows, column_spec), task, skip_counts=skip_counts)
    skip_summary = "; ".join(f"{count:,} with {reason}" for reason, count in skip_counts.items())
    if not records:
        raise UserError(f"{uri}: split {split!r} has no usable rows ({skip_summary}); test splits are often unlabeled")
    if skip_counts:
        logger.warning("warning: %s: skipped %s", uri, skip_summary)
    return records


def _load_split(uri: str, split: str, column_spec: ColumnSpec) -> LoadedSplit:
    scheme, _, location = uri.partition(":")
    name, _, config = location.partition(":")
    if scheme not in ("hf", "tfds") or not name:
        raise UserError(f"{uri}: expected a URI of the form hf:NAME[:CONFIG] or tfds:NAME[/CONFIG]")
    is_local = name.startswith((".", "/", "~")) or Path(name).is_dir()
    directory = Path(name).expanduser() if is_local else None
    if directory and not directory.is_dir():
        raise UserError(f"{uri}: no such directory")
    with _redact_library_errors(uri, is_local=is_local):
        if scheme == "tfds":
            return _load_tfds(uri, directory or (f"{name}/{config}" if config else name), split)
        if directory:
            return _load_hf_directory(uri, directory, config or None, split, column_spec)
        return _load_hf_hub(uri, name, config or None, split)


@contextmanager
def _redact_library_errors(uri: str, *, is_local: bool) -> Iterator[None]:
    """Replaces exceptions with a UserError, and disables logging for local data: both libraries quote the data."""
    previous_level = logging.root.manager.disable
    if is_local:
        logging.disable(logging.CRITICAL)
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        if isinstance(error, RuntimeError) and "Dataset scripts are no longer supported" in str(error):
            raise UserError(
                f"{uri}: is defined by a loading script, which the datasets library no longer runs; "
                "use a Parquet copy of it, or import its files with `radt5-prep import table`"
            ) from None
        error_type = TransientError if isinstance(error, ConnectionError | TimeoutError) else UserError
        hint = "the directory's files and the configuration" if is_local else "the name, configuration and network"
        raise error_type(f"{uri}: could not be read ({type(error).__name__}); check {hint}") from None
    finally:
        logging.disable(previous_level)


def _resolve_split(uri: str, split: str, available_splits: Iterable[str]) -> str:
    split_names = [str(name) for name in available_splits]
    if split in split_names:
        return split
    if split == "dev" and "validation" in split_names:
        return "validation"
    raise UserError(f"{uri}: has no split {split!r}; choose from {', '.join(split_names)}")


def _load_hf_hub(uri: str, name: str, config: str | None, split: str) -> LoadedSplit:
    import datasets

    dataset_dict = datasets.load_dataset(name, config)
    dataset = dataset_dict[_resolve_split(uri, split, dataset_dict)]
    return dataset.to_list(), dataset.features


def _load_hf_directory(
    uri: str, directory: Path, config: str | None, split: str, column_spec: ColumnSpec
) -> LoadedSplit:
    """Reads the files in place, because `load_dataset` would copy the report text into its cache."""
    import datasets

    if (directory / "dataset_dict.json").exists() or (directory / "state.json").exists():
        dataset = datasets.load_from_disk(str(directory))
        if isinstance(dataset, dict):
            dataset = dataset[_resolve_split(uri, split, dataset)]
        return dataset.to_list(), dataset.features
    with tempfile.TemporaryDirectory() as lock_directory:
        builder = datasets.load_dataset_builder(str(directory.resolve()), config, cache_dir=lock_directory)
        split = _resolve_split(uri, split, builder.config.data_files)
        if builder.name in ("csv", "json"):  # These builders would drop leading zeros, and parse "None" as null.
            column_names = [column_spec.mapping.get(field, field) for field in column_spec.required]
            tables = (read_table(path, (), column_names) for path in builder.config.data_files[split])
            return [row for table in tables for row in table.rows], builder.info.features or {}
        stream = builder.as_streaming_dataset(split)
        return list(stream), stream.features or {}


def _load_tfds(uri: str, location: Path | str, split: str) -> LoadedSplit:
    try:
        import tensorflow_datasets as tfds
    except ImportError:
        raise UserError(f"{uri}: requires tensorflow-datasets; install radt5-jax[tfds]") from None

    if isinstance(location, Path):
        builder = tfds.builder_from_directory(str(location))
    else:
        builder = tfds.builder(location, file_format="array_record")  # The default format requires TensorFlow.
        builder.download_and_prepare()
    data_source = builder.as_data_source(split=_resolve_split(uri, split, builder.info.splits))
    rows = [{column: _convert_to_builtin(value) for column, value in row.items()} for row in data_source]
    return rows, dict(builder.info.features.items())


def _convert_to_builtin(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode()
    return value.tolist() if hasattr(value, "tolist") else value


def _decode_class_labels(rows: list[Row], features: Mapping[str, Any]) -> None:
    """Replaces class indices with class names in place, and -1, which marks an unlabeled row, with None."""
    for column, feature in features.items():
        class_names: Sequence[str] = getattr(feature, "names", None) or ()
        if not class_names:
            continue
        name_by_index = {"-1": None} | {str(index): name for index, name in enumerate(class_names)}
        for row in rows:
            if column in row:
                row[column] = name_by_index.get(str(row[column]), row[column])
