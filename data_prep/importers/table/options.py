"""The options of `radt5-prep import table`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Literal

SplitBy = Literal["patient", "date", "site"]
DateOrder = Literal["dmy", "mdy"]


@dataclass(frozen=True)
class ColumnOptions:
    """Selects the columns to read. Names match regardless of case, spacing and punctuation."""

    mapping: Mapping[str, str] = field(default_factory=dict)  # Field -> column name.
    kept_names: Sequence[str] = ()  # Columns to copy although no field uses them.
    ignored_names: Sequence[str] = ()  # Columns not to recognize by their names.


@dataclass(frozen=True)
class SplitOptions:
    """Assigns records to train, dev and test."""

    split_by: SplitBy | None = None  # None follows a `split` column, and otherwise splits by patient.
    dev_fraction: float = 0.1
    test_fraction: float = 0.1
    seed: int = 0
    test_start: date | None = None  # Replaces `test_fraction` in a split by date.
    date_order: DateOrder | None = None
    test_sites: Sequence[str] = ()  # Replaces `test_fraction` in a split by site.
