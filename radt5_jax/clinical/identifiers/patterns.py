"""Regular expressions for dates, phone numbers, record numbers and addresses.

Each pattern captures the identifier in the group `value`. Repetitions are bounded, so a search takes linear time.
"""

import re

from radt5_jax.clinical.identifiers.vocabulary import (
    MONTH_ABBREVIATIONS,
    MONTHS,
    NUMBER_LABELS,
    PHONE_LABELS,
    format_alternation,
)

_UNIT = (
    r"(?:[cm]m|[mdc]?l|cc|[mk]?g|mcg|hu|mgy|gy|msv|[mk]?bq|mci|ms|msec|sec|kvp?|mas|mmhg|ng|pg|m?iu|units?|fr|french"
    r"|degrees?|(?:hour|day|week|month|year)s?|ribs?|levels?|images?|slices?|views?|vertebrae?)\b"
)
_START = r"(?<![\w/])(?<!\d[.,-])"
_END = rf"(?![\w%°]|[./-]\d|[ -]?{_UNIT}| ?x ?\d)"
_DATE_END = rf"(?:(?<=[ /.,-](?:19|20)\d\d)(?!\w|\.\d)|{_END})"  # No unit follows a full year.
_DAY = r"(?:3[01]|[12]\d|0?[1-9])"
_ORDINAL_DAY = rf"{_DAY}(?:st|nd|rd|th)?"
_MONTH_NUMBER = r"(?:1[0-2]|0?[1-9])"
_FULL_YEAR = r"(?:19|20)\d\d"
_YEAR = rf"(?:{_FULL_YEAR}|\d\d)"
_MONTH = rf"(?:{format_alternation(MONTHS)}|{format_alternation(MONTH_ABBREVIATIONS)})(?![a-z])"
_YEAR_AFTER_MONTH = rf"\.?(?:(?:,?\s{{0,3}}(?:of )?|[/-]){_FULL_YEAR}|,? ?['’]\d\d)"
_WEEKDAY = r"(?:(?:mon|tues|wednes|thurs|fri|satur|sun)day,? (?:the )?)?"
_TIME_SUFFIX = r"(?:T\d\d:\d\d(?::\d\d)?Z?)?"
_NUMBER_WORD = r"(?:number|num|no|nr|id)\b\.?"
_LABEL_SEPARATOR = rf"\.?(?: ?{_NUMBER_WORD})?[\s:#*]{{0,5}}"


def _compile(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


NUMERIC_DATE = _compile(
    rf"(?=\d){_START}(?P<value>{_DAY}(?P<separator>[/.-]){_DAY}(?P=separator){_YEAR}"
    rf"|{_FULL_YEAR}[/.-]{_MONTH_NUMBER}[/.-]{_DAY}{_TIME_SUFFIX}"
    rf"|{_MONTH_NUMBER}[/-]{_FULL_YEAR}|{_FULL_YEAR}[/-](?:0[1-9]|1[0-2])){_DATE_END}"
)
# Without a year, only a preposition distinguishes a date from a ratio or a series and image number.
SHORT_DATE = _compile(
    r"\b(?:on|since|dated|from|placed|removed|inserted|performed|resected|(?:study|exam|film|radiograph|scan|ct|mri) of"
    r"|(?:the|prior|previous)(?=\s\S{3,5}\s(?:study|exam|film|radiograph|scan|ct\b|mri)))\s{1,3}"
    rf"(?P<value>(?![12]/[234]\b){_MONTH_NUMBER}/{_DAY}|{_DAY}/(?:0[1-9]|1[0-2])){_END}(?! (?:of|to)\b)"
)
NAMED_MONTH_DATE = _compile(
    rf"{_START}(?P<value>{_WEEKDAY}(?:{_DAY}[/.-]?{_MONTH}[/.-]?{_YEAR}"
    rf"|(?:{_ORDINAL_DAY}(?: of)?\s{{1,3}})?{_MONTH}{_YEAR_AFTER_MONTH}"
    rf"|{_MONTH}\.?[\s-]{{1,3}}(?:the )?{_ORDINAL_DAY}(?:{_YEAR_AFTER_MONTH})?"
    rf"|{_MONTH}[/-]{_YEAR}"
    # "May" is a verb in "segment 4 may contain".
    rf"|{_ORDINAL_DAY}(?: of)?[\s-]{{1,3}}(?!(?-i:may|MAY) (?!and|at|with)[a-z]){_MONTH}(?: \d\d"
    rf"(?![:.]\d))?)){_DATE_END}"
)
MONTH_ALONE = _compile(
    rf"\b(?:in|since|from|last|of|until|early|late)\s(?P<value>(?!(?-i:may|MAY) [a-z]){format_alternation(MONTHS)})\b"
)
PHONE_NUMBER = _compile(
    rf"(?=[\d(+]){_START}(?P<value>(?:(?:\+?1[ .-]?)?(?:\(\d{{3}}\) ?|\d{{3}}[ .-])\d{{3}}[ .-]\d{{4}}"
    r"|\+\d{1,3}(?:[ .-]?\(?\d\)?){7,12}|\(?0\d{1,4}\)?[ -]\d{3,4}[ -]?\d{3,4}"
    rf"|[2-9]\d\d-(?!\d\d[05]0)\d{{4}})(?:,? ?x ?\d{{1,6}})?){_END}"
)
LABELLED_PHONE_NUMBER = _compile(
    rf"\b(?:{format_alternation(PHONE_LABELS)}{_LABEL_SEPARATOR}|(?:at|on) (?=x\d))"
    rf"(?P<value>x?\d(?:[ -]?\d){{2,12}}){_END}"
)
LABELLED_NUMBER = _compile(
    rf"\b(?:{format_alternation(NUMBER_LABELS)}(?![a-z]){_LABEL_SEPARATOR}|mr ?#:? ?"
    rf"|(?:hosp(?:ital)?|patient|unit|case|study|exam|order|ref(?:erence)?|attendance|screening|episode|visit)\.? ?"
    rf"(?:{_NUMBER_WORD}|#)[\s:#*]{{0,5}})"
    rf"(?P<value>(?=[a-z\d/-]{{0,20}}?\d[ -]?\d[ -]?\d)(?:(?-i:[A-Z]{{1,4}}) (?=\d))?[a-z\d]{{1,20}}+"
    rf"(?:[/-][a-z\d]{{1,20}}+| \d{{3,4}}\b){{0,5}})(?![.,]\d| ?{_UNIT})"
)
# No measurement has 6 digits without a unit, or 5 digits after a letter.
LONG_NUMBER = _compile(
    rf"{_START}(?<!-)(?P<value>(?:[a-z\d]{{1,8}}-){{0,3}}"
    r"(?:[a-z\d]{0,12}?(?:\d{6}|[a-z]\d{5})(?<!0000)[a-z\d]{0,20}+|\d{2,4}-\d{2,4}-\d{3,5})(?:-\d{1,8}){0,3}"
    rf"|(?-i:[A-Z]{{1,4}})(?:-?\d{{2,5}}-\d{{4,5}}|-\d{{5}})){_END}"
)
EMAIL_ADDRESS = _compile(r"(?<![\w.+-])(?P<value>[\w.+-]{1,64}+@[\w-]{1,63}+(?:\.[\w-]{1,63}+){1,5})")
STREET_ADDRESS = re.compile(
    r"\b(?P<value>\d{1,5} (?:[A-Z][a-z]{1,20} ){1,3}(?:Street|Road|Avenue|Boulevard|Lane|Drive|Ave|Blvd|Rd))\b"
)
