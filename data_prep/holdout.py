"""Temporal and external test sets: the latest records, or those of some sites, without the patients who straddle."""

from collections import Counter
from collections.abc import Sequence
from datetime import date

from radt5_jax.errors import UserError
from radt5_jax.tasks import Record
from radt5_prep.splits import compute_component_keys, hash_to_unit_interval, split_records


def select_test_start(dates: Sequence[date], test_fraction: float) -> date:
    """Returns the date from which the fraction of `dates` is closest to `test_fraction`. It is never the earliest.

    Raises UserError if all `dates` are equal.
    """
    counts = Counter(dates)
    if len(counts) < 2:
        raise UserError(f"--split-by date requires at least 2 distinct dates, got {len(counts)}")
    errors = {}
    later_count = 0
    for day in sorted(counts, reverse=True)[:-1]:
        later_count += counts[day]
        errors[day] = abs(later_count - test_fraction * len(dates))
    return min(errors, key=errors.__getitem__)


def select_test_sites(sites: Sequence[str], test_fraction: float, seed: int) -> set[str]:
    """Returns at least one of the distinct `sites`, and never all, whose records are close to `test_fraction`.

    Raises UserError if all `sites` are equal.
    """
    counts = Counter(sites)
    if len(counts) < 2:
        raise UserError(f"--split-by site requires at least 2 sites, got {len(counts)}")
    candidates = sorted(counts, key=lambda site: hash_to_unit_interval(f"{seed}:{site}"))
    remaining_count = test_fraction * len(sites)
    test_sites: set[str] = set()
    for site in candidates:
        if counts[site] < 2 * remaining_count and len(test_sites) < len(counts) - 1:  # It reduces the error.
            test_sites.add(site)
            remaining_count -= counts[site]
    return test_sites or {min(candidates, key=counts.__getitem__)}


def split_around_test_set(
    records: Sequence[Record], is_test: Sequence[bool], *, dev_fraction: float, seed: int
) -> tuple[dict[str, list[Record]], int]:
    """Returns the splits, and the count of patients who are dropped for having records in and outside the test set.

    `is_test` marks the test set's records. Dev is `dev_fraction` of the other patients. Patients who are linked by a
    group or a source id count as one.
    """
    keys = compute_component_keys(records)
    test_keys = {key for key, is_test_record in zip(keys, is_test, strict=True) if is_test_record}
    other_keys = {key for key, is_test_record in zip(keys, is_test, strict=True) if not is_test_record}
    other_records = [record for record, key in zip(records, keys, strict=True) if key not in test_keys]
    splits = split_records(other_records, dev_fraction=dev_fraction, test_fraction=0, seed=seed)
    splits["test"] = [record for record, key in zip(records, keys, strict=True) if key not in other_keys]
    return splits, len(test_keys & other_keys)
