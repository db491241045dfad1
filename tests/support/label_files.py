"""Writes label files as `radt5 label` does."""

from radt5_jax.clinical.label_files import format_label_codes
from radt5_jax.outputs.files import OutputFile
from radt5_jax.outputs.validation import ReplacePolicy


def write_labels(path, ids, labels):
    records = [{"id": record_id, **format_label_codes(states)} for record_id, states in zip(ids, labels, strict=True)]
    OutputFile(path, ReplacePolicy("radt5 label", [], overwrite=True)).write_records(records)
