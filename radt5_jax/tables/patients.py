"""Patient ids: the names of the columns that hold them, and the plain form in which they are compared."""

import re
import unicodedata
from itertools import product

from radt5_jax.tables.missing import is_missing_value

_ID_SUFFIXES = ("id", "identifier", "no", "nr", "num", "number", "key", "code")
_NUMBER_SUFFIXES = ("no", "num", "number")

# In the form that `normalize_column_name` returns.
PATIENT_COLUMN_NAMES = (
    "patient",
    "patientid",
    "subjectid",
    "mrn",
    "patientmrn",
    "patmrn",
    "patmrnid",
    "ptmrn",
    "deidpatientid",
    "empi",
    "medicalrecord",
    *map("".join, product(("patient", "pat", "pt", "subject", "person", "participant"), _ID_SUFFIXES)),
    *map("".join, product(("medicalrecord", "medrec", "mrn", "hospital", "nhs", "chi", "chart"), _NUMBER_SUFFIXES)),
)

# An integer as a spreadsheet or a data frame may write it: '007, ="007", 1,000, 1.000, 999 431 7720 or 1000.0.
_INTEGER_ID = re.compile(r"""(?:'|=")?(?P<digits>[1-9]\d{0,2}(?:[,.]\d{3})+|\d+(?: \d+)*)(?:[.,]0+)?"?""")


def normalize_patient_id(patient_id: object) -> str:
    """Returns the plain form of `patient_id`: case-folded, and for an integer only its digits, without leading zeros.

    Returns "" for None and for a missing-value marker such as `NULL`.
    """
    text = "" if patient_id is None else unicodedata.normalize("NFKC", str(patient_id)).strip()
    if match := _INTEGER_ID.fullmatch(text):
        return re.sub(r"\D", "", match["digits"]).lstrip("0") or "0"
    return "" if is_missing_value(text) else text.casefold()
