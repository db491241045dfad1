"""Property tests of the assignment of records to train, dev and test."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from radt5_prep.splits import split_records

identifiers = st.sampled_from(["", *"abcdefghijklmnop"])
linked_records = st.lists(st.fixed_dictionaries({"patient": identifiers, "group": identifiers}), max_size=25).map(
    lambda rows: [row | {"id": str(index)} for index, row in enumerate(rows)]
)


def assign_splits(records, seed=0):
    """Returns record id -> the name of its split."""
    splits = split_records(records, dev_fraction=0.3, test_fraction=0.3, seed=seed)
    assert sum(map(len, splits.values())) == len(records)
    return {record["id"]: split for split, members in splits.items() for record in members}


@given(linked_records, st.integers(0, 9), st.randoms())
def test_split_is_complete_keeps_groups_together_and_ignores_order(records, seed, rng):
    split_by_id = assign_splits(records, seed)
    assert split_by_id.keys() == {record["id"] for record in records}
    for field in ("patient", "group"):
        assignments = {(record[field], split_by_id[record["id"]]) for record in records if record[field]}
        assert len(assignments) == len({identifier for identifier, _ in assignments})
    assert assign_splits(rng.sample(records, len(records)), seed) == split_by_id


@given(st.lists(identifiers, max_size=25), st.integers(0, 25))
def test_adding_records_does_not_reassign_patients(patients, prefix_length):
    records = [{"id": str(index), "patient": patient} for index, patient in enumerate(patients)]
    assert assign_splits(records[:prefix_length]).items() <= assign_splits(records).items()


def test_split_fractions_hold_for_records_without_a_patient():
    splits = split_records(
        [{"id": str(index), "patient": ""} for index in range(5000)], dev_fraction=0.1, test_fraction=0.2
    )
    assert [len(records) / 5000 for records in splits.values()] == pytest.approx([0.7, 0.1, 0.2], abs=0.02)


def test_derived_record_is_in_the_split_of_its_source():
    source_records = [{"id": f"r{index}", "patient": f"p{index}"} for index in range(30)]
    derived_records = [{"id": f"d{index}", "source_id": f"r{index}"} for index in range(30)]
    split_by_id = assign_splits(source_records + derived_records)
    assert all(split_by_id[record["id"]] == split_by_id[record["source_id"]] for record in derived_records)


@given(st.integers(0, 10**12))
def test_every_spelling_of_a_number_has_the_split_of_its_plain_form(number):
    spellings = [str(number), f"{number}.0", f"{number:015}", f"{number:,}", f'="0{number}"']
    assert len({assign_splits([{"id": "1", "patient": patient}])["1"] for patient in spellings}) == 1


@pytest.mark.parametrize("reverse", [False, True])
def test_linked_records_are_assigned_by_their_minimum_patient_id(reverse):
    """Pins the assignment, which must not change between releases."""
    records = [{"id": str(index), "patient": f"p{index}", "group": f"g{index // 3}"} for index in range(24)]
    if reverse:
        records.reverse()
    splits = split_records(records, dev_fraction=0.3, test_fraction=0.3)
    assert {record["group"] for record in splits["dev"]} == {"g5", "g7"}
    assert {record["group"] for record in splits["test"]} == {"g3"}
