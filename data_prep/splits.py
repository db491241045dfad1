"""Deterministic train/dev/test splits that keep each patient and each group in one split."""

import hashlib
from collections.abc import Sequence

from radt5_jax.data.directory import SPLITS
from radt5_jax.errors import UserError
from radt5_jax.tables.patients import normalize_patient_id
from radt5_jax.tables.reader import Table
from radt5_jax.tasks import Record

LinkKey = tuple[int, str]  # An index into `_LINK_FIELDS`, and the value of that field.

_LINK_FIELDS = ("patient", "group", "source_id")  # In order of precedence.
_SPLIT_ALIASES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("dev", "val", "valid", "validate", "validation"), "dev"),
}


def split_records(
    records: Sequence[Record], *, dev_fraction: float, test_fraction: float, seed: int = 0
) -> dict[str, list[Record]]:
    """Partitions `records` into train, dev and test by a hash of `seed` and the patient, group or source id.

    The patient id is hashed in its plain form, so a patient is assigned to the same split in every table and in
    every later export. Raises UserError if `dev_fraction` or `test_fraction` is invalid.
    """
    validate_fractions(dev_fraction, test_fraction)
    splits: dict[str, list[Record]] = {"train": [], "dev": [], "test": []}
    for record, (_, identifier) in zip(records, compute_component_keys(records), strict=True):
        quantile = hash_to_unit_interval(f"{seed}:{identifier}")
        if quantile < test_fraction:
            splits["test"].append(record)
        elif quantile < test_fraction + dev_fraction:
            splits["dev"].append(record)
        else:
            splits["train"].append(record)
    return splits


def validate_fractions(dev_fraction: float, test_fraction: float) -> None:
    """Raises UserError if `dev_fraction` or `test_fraction` is negative, or their sum exceeds 1."""
    if not (dev_fraction >= 0 and test_fraction >= 0 and dev_fraction + test_fraction <= 1):
        raise UserError(f"--dev {dev_fraction} and --test {test_fraction} must be non-negative and sum to at most 1")


def hash_to_unit_interval(text: str) -> float:
    """Returns a number in [0, 1) that depends only on `text`."""
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:6]) / 2**48


def compute_component_keys(records: Sequence[Record], *, use_groups: bool = True) -> list[LinkKey]:
    """Returns, for each record, the minimum key of its connected component under `_LINK_FIELDS`.

    The `group` field links no records if `use_groups` is false.
    """
    from scipy.cluster.hierarchy import DisjointSet  # Slow to import, and corpora with official splits do not need it.

    # A record's id is keyed as a `source_id`, which links it to the records that are derived from it.
    record_keys = [(_LINK_FIELDS.index("source_id"), record["id"]) for record in records]
    components = DisjointSet(record_keys)
    for record, record_key in zip(records, record_keys, strict=True):
        for field_index, field in enumerate(_LINK_FIELDS):
            value = normalize_patient_id(record.get(field)) if field == "patient" else record.get(field)
            if value and (use_groups or field != "group"):
                link_key = (field_index, value)
                components.add(link_key)
                components.merge(record_key, link_key)

    # The root of a component depends on the order of the merges, but its minimum does not.
    minimum_keys: dict[LinkKey, LinkKey] = {}
    for component in components.subsets():
        minimum_keys.update(dict.fromkeys(component, min(component)))
    return [minimum_keys[key] for key in record_keys]


def parse_split_cell(table: Table, row_index: int) -> str:
    """Returns train, dev or test for the `split` cell of a row. Raises UserError for an unknown value."""
    alias = str(table.rows[row_index].get("split")).strip().lower()
    if alias not in _SPLIT_ALIASES:
        # The value is omitted, since a wrongly mapped column could contain report text.
        raise UserError(f"{table.format_location(row_index)}: 'split' is not one of {', '.join(_SPLIT_ALIASES)}")
    return _SPLIT_ALIASES[alias]


def partition_by_split_field(records: Sequence[Record]) -> dict[str, list[Record]]:
    """Returns `records` by their `split` field, which it removes in place."""
    splits: dict[str, list[Record]] = {split: [] for split in SPLITS}
    for record in records:
        splits[record.pop("split")].append(record)
    return splits


def assign_groups(records: list[Record], *fields: str) -> list[Record]:
    """Sets each record's `group` in place from the case-folded values of `fields`, and returns `records`.

    The group is a hash, so that it contains no report text.
    """
    for record in records:
        texts = sorted(record[field].casefold() for field in fields)
        record["group"] = hashlib.sha256("\n".join(texts).encode()).hexdigest()[:12]
    return records
