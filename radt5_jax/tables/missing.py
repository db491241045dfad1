"""Recognizes the values that databases, spreadsheets and data frames write in place of a missing cell."""

import re

# "None" is absent, because it is also a radiologist's answer.
_MISSING_VALUE = re.compile(r"[\W_]*+(?:(?:null|nan|nat|n/?a|\bn(?<=\\n))[\W_]*+)?", re.IGNORECASE)


def is_missing_value(text: str) -> bool:
    r"""Returns whether `text` is a marker such as `NULL`, `#N/A`, `nan` or `\N`, or has no letter or digit."""
    return _MISSING_VALUE.fullmatch(text) is not None
