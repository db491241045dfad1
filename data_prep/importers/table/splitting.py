"""Splits the records of a user's table by its `split` column, or by patient, date or site."""

from collections import Counter
from typing import NamedTuple

from radt5_jax.errors import UserError
from radt5_jax.tasks import Record
from radt5_prep.holdout import select_test_sites, select_test_start, split_around_test_set
from radt5_prep.importers.table.options import SplitOptions
from radt5_prep.importers.table.text import normalize_category
from radt5_prep.splits import compute_component_keys, partition_by_split_field, split_records, validate_fractions

_MAX_GROUP_FRACTION = 0.1  # Of all records. A larger group is a category, such as a ward or a patient class.
_MAX_PRINTED_SITE_LENGTH = 40  # A longer value may be report text from a wrongly mapped column.


class TableSplit(NamedTuple):
    """The records by split, the dropped records by reason, and a description of the split."""

    splits: dict[str, list[Record]]
    skip_counts: Counter[str]
    notes: list[str]


def validate_split_options(options: SplitOptions) -> None:
    """Raises UserError if a fraction is invalid, or if an option does not apply to `options.split_by`."""
    validate_fractions(options.dev_fraction, options.test_fraction)
    if (options.test_start or options.date_order) and options.split_by != "date":
        raise UserError("--test-from and --date-order require --split-by date")
    if options.test_sites and options.split_by != "site":
        raise UserError("--test-site requires --split-by site")
    if options.split_by in ("date", "site") and not 0 < options.test_fraction < 1:
        raise UserError(f"--split-by {options.split_by} requires --test between 0 and 1, got {options.test_fraction}")


def validate_group_sizes(path: str, records: list[Record], options: SplitOptions) -> None:
    """Raises UserError if the `group` column joins so many `records` that it cannot be meant for splitting."""
    if {options.dev_fraction, options.test_fraction} <= {0, 1}:  # All records go to one split.
        return
    max_size = max(Counter(compute_component_keys(records)).values())
    max_patient_size = max(Counter(compute_component_keys(records, use_groups=False)).values())
    if max_size > max(_MAX_GROUP_FRACTION * len(records), 2 * max_patient_size):
        raise UserError(
            f"{path}: the column 'Group' would keep {max_size:,} of {len(records):,} records in one split; "
            "pass --ignore-column Group if it is a category, or --column group=Group to confirm"
        )


def follow_split_column(records: list[Record]) -> TableSplit:
    """Returns `records` by their `split` field, which it removes."""
    note = "the split is taken from the 'split' column; `radt5 audit` checks it for leakage"
    return TableSplit(partition_by_split_field(records), Counter(), [note])


def split_table_records(records: list[Record], options: SplitOptions) -> TableSplit:
    """Returns `records` split as `options` specifies. Raises UserError if a split by date or site is impossible."""
    if options.split_by in ("date", "site"):
        result = _split_by_field(records, options.split_by, options)
    else:
        splits = split_records(
            records, dev_fraction=options.dev_fraction, test_fraction=options.test_fraction, seed=options.seed
        )
        result = TableSplit(splits, Counter(), [])
    fractions = {"dev": options.dev_fraction, "test": options.test_fraction}
    result.notes.extend(
        f"the {split} split is empty" for split, fraction in fractions.items() if fraction and not result.splits[split]
    )
    return result


def _split_by_field(all_records: list[Record], field: str, options: SplitOptions) -> TableSplit:
    records = [record for record in all_records if record.get(field)]
    is_test, description = _mark_by_date(records, options) if field == "date" else _mark_by_site(records, options)
    splits, straddling_count = split_around_test_set(
        records, is_test, dev_fraction=options.dev_fraction, seed=options.seed
    )
    for split in ("test", "train"):
        if not splits[split]:
            raise UserError(
                f"--split-by {field} leaves the {split} split empty: the test set is {description}, and "
                f"{straddling_count:,} patients with records in and outside it are dropped"
            )
    dropped_count = len(records) - sum(map(len, splits.values()))
    skip_counts = Counter(
        {
            f"no {field}": len(all_records) - len(records),
            f"of {straddling_count:,} patients who straddle the test set and the rest": dropped_count,
        }
    )
    return TableSplit(splits, +skip_counts, [f"the test set is {description}"])


def _mark_by_date(records: list[Record], options: SplitOptions) -> tuple[list[bool], str]:
    """Returns whether each record is in the test set, and that set's description. Removes each `date` in place."""
    dates = [record.pop("date") for record in records]
    test_start = options.test_start or select_test_start(dates, options.test_fraction)
    return [day >= test_start for day in dates], f"the records from {test_start} on (--test-from)"


def _mark_by_site(records: list[Record], options: SplitOptions) -> tuple[list[bool], str]:
    """Returns whether each record is in the test set, and that set's description."""
    sites = [normalize_category(record["site"]) for record in records]
    name_by_site = {site: record["site"] for site, record in zip(sites, records, strict=True)}
    for name in options.test_sites:
        if normalize_category(name) not in name_by_site:
            raise UserError(f"--test-site {name!r} is not among the table's {len(name_by_site):,} sites")
    test_sites = {normalize_category(name) for name in options.test_sites}
    test_sites = test_sites or select_test_sites(sites, options.test_fraction, options.seed)
    description = f"{len(test_sites):,} of {len(name_by_site):,} sites (--test-site)"
    if max(map(len, test_sites)) <= _MAX_PRINTED_SITE_LENGTH:
        description += ": " + ", ".join(repr(name_by_site[site]) for site in sorted(test_sites))
    return [site in test_sites for site in sites], description
