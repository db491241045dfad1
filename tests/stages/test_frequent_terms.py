import pytest
from hypothesis import given
from hypothesis import strategies as st

from radt5_jax.data.words import split_words
from radt5_jax.stages.startup.frequent_terms import find_frequent_terms
from radt5_jax.tasks import TASKS


def make_reports(count, text="marker", **fields):
    """Returns `count` distinct reports. Each of `fields` is a template, in which `{0}` is the row index."""
    return [
        {"id": str(index), "findings": f"{text} {index}", "impression": "normal"}
        | {name: template.format(index) for name, template in fields.items()}
        for index in range(count)
    ]


def find_words(*files, task="summarize"):
    return find_frequent_terms([(TASKS[task], iter(records)) for records in files], lambda text: set(split_words(text)))


@pytest.mark.parametrize(
    ("files", "is_frequent"),
    [
        pytest.param([make_reports(10, patient="p{0}")], True, id="ten patients"),
        pytest.param([make_reports(9, patient="p{0}")] * 2, False, id="nine patients in two files"),
        pytest.param([make_reports(5, patient="p{0}"), make_reports(5, patient="q{0}")], True, id="five in each file"),
        pytest.param([make_reports(30, patient="p")], False, id="one patient"),
        pytest.param([make_reports(1, patient="p") + make_reports(30)], False, id="missing patient ids"),
        pytest.param([make_reports(9, patient="{0}") + make_reports(9, patient="00{0}")], False, id="padded ids"),
        pytest.param([make_reports(10)], True, id="ten reports"),
        pytest.param([make_reports(9) * 3], False, id="repeated rows"),
        pytest.param([make_reports(30, group="g")], False, id="one group"),
        pytest.param([make_reports(30, source_id="s")], False, id="one source"),
        pytest.param([make_reports(9), make_reports(9, "a marker", source_id="{0}")], False, id="derived file"),
    ],
)
def test_word_needs_ten_owners(files, is_frequent):
    assert ("marker" in find_words(*files)) == is_frequent


def test_derived_hypothesis_is_not_counted_for_the_patient_of_the_premise():
    records = make_reports(12, premise="clear", hypothesis="marker", label="neutral", patient="p{0}", source_id="{0}")
    assert find_words(records, task="nli") == {"clear"}


def test_name_of_the_radiologist_of_many_patients_is_not_a_term():
    words = find_words(make_reports(12, "Discussed with Dr. Okonkwo at", patient="p{0}"))
    assert "discussed" in words
    assert "okonkwo" not in words


@given(st.lists(st.tuples(st.integers(1, 14), st.sets(st.sampled_from("abc"))), min_size=10, max_size=60))
def test_terms_equal_those_of_an_exact_count(rows):
    records = [{"patient": str(patient), "findings": " ".join(words), "impression": ""} for patient, words in rows]
    expected = {word for word in "abc" if len({patient for patient, words in rows if word in words}) >= 10}
    assert find_words(records[::2], records[1::2]) == expected
