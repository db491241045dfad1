"""Tests of matching a teacher's retrieval index with the training records."""

from hypothesis import given
from hypothesis import strategies as st

from radt5_jax.stages.distillation.teacher import copy_identifiers

TEXTS = st.sampled_from(["Clear.", "Effusion.", "Nodule."])


@given(st.lists(st.tuples(TEXTS, TEXTS), max_size=12), st.randoms())
def test_index_without_identifiers_regains_every_patient_in_any_order(pairs, rng):
    texts = [{"findings": findings, "impression": impression} for findings, impression in pairs]
    records = [text | {"id": f"r{index}", "patient": f"p{index}"} for index, text in enumerate(texts)]
    rng.shuffle(texts)
    actual = copy_identifiers(records, [text | {"id": str(number)} for number, text in enumerate(texts, 1)])
    assert sorted(actual, key=lambda record: int(record["id"][1:])) == records


def test_unlabelled_record_matches_by_its_findings_and_other_reports_keep_their_identifiers():
    indexed_records = [
        {"id": "1", "patient": "a", "findings": "Clear.", "impression": "Normal."},
        {"id": "2", "findings": "Left nodule.", "impression": "Nodule."},
    ]
    actual = copy_identifiers([{"id": "u", "patient": "b", "findings": "left nodule"}], indexed_records)
    assert [(record["id"], record["patient"]) for record in actual] == [("1", "a"), ("u", "b")]
