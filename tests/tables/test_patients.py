"""The plain form of patient ids."""

import pytest

from radt5_jax.tables.patients import normalize_patient_id


@pytest.mark.parametrize(
    "spelling", ["1234000", "1234000.0", "001234000", "1,234,000", "1.234.000", "1\u202f234\u202f000", "123 400 0"]
)
def test_digit_grouping_does_not_change_the_patient(spelling):
    assert normalize_patient_id(spelling) == "1234000"
