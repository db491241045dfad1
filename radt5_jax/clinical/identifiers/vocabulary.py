"""The lower-case words that introduce, follow or rule out an identifier."""

import re
import string
from collections.abc import Iterable

_NON_LETTERS = (string.punctuation + string.digits).encode()
_NON_LETTERS_TO_SPACES = bytes.maketrans(_NON_LETTERS, b" " * len(_NON_LETTERS))
_LETTER_WORD = re.compile(r"[^\W\d_]+")


def split_letter_words(text: str) -> list[str]:
    """Returns the lower-case words of `text`, without digits and punctuation.

    A set lookup of these words is several times faster than a regular expression, so it selects the patterns to run.
    """
    if text.isascii():
        return text.lower().encode().translate(_NON_LETTERS_TO_SPACES).decode().split()
    return _LETTER_WORD.findall(text.lower())


def parse_word_set(words: str) -> frozenset[str]:
    """Returns the set of the whitespace-separated `words`."""
    return frozenset(words.split())


def format_alternation(words: Iterable[str]) -> str:
    """Returns a case-insensitive regular expression that matches one of `words`, preferring the longest."""
    return f"(?i:{'|'.join(sorted(words, key=lambda word: (-len(word), word)))})"


TITLES = parse_word_set("dr drs doctor mr mrs ms mx miss prof professor sister")
ROLES = parse_word_set("""
    radiologist neuroradiologist radiographer sonographer mammographer technologist technician tech nurse midwife
    physician surgeon neurosurgeon resident fellow intern attending consultant registrar practitioner provider
    clinician hospitalist intensivist oncologist cardiologist neurologist urologist anesthesiologist
    anaesthetist navigator coordinator secretary interpreter chaperone referrer assistant transcriptionist gp sho rn np
    physiotherapist physio therapist chiropractor osteopath podiatrist pharmacist paramedic physicist pathologist
    pulmonologist gastroenterologist hepatologist nephrologist rheumatologist hematologist haematologist gynecologist
    gynaecologist obstetrician pediatrician paediatrician geriatrician orthopedist internist student trainee
""")
PARTICLES = parse_word_set("de del della la le van von der den da di du dos bin ibn al el ap st")
RELATIVES = parse_word_set("patient wife husband daughter son mother father brother partner guardian")
CREDENTIALS = parse_word_set("md mbbs mbchb phd frcr frcpc franzcr facr rn np aprn crnp fnp rdms rvt msc bsc mph")
AMBIGUOUS_CREDENTIALS = parse_word_set("do pa rt")  # Also a verb, a projection and "right".
NUMBER_LABELS = parse_word_set("""
    mrn accession acc acct account id nhs chi gmc hcpc npi ssn nhi urn ur crn csn fin ris job encounter claim policy
    licence license serial record chart
""")
PHONE_LABELS = parse_word_set("phone telephone tel fax pager beeper bleep ext extn extension mobile")
MONTHS = parse_word_set("january february march april may june july august september october november december")
MONTH_ABBREVIATIONS = parse_word_set("jan feb mar apr jun jul aug sep sept oct nov dec")
FUNCTION_WORDS = parse_word_set("""
    a an the this that these those of in on at to by for from with without via per and or but as than is are was were
    be been has have had will would could should may might can not no who which whose if when while after before during
    about regarding over under into since until there it he she they we his her their our your
""")
# Words that follow a title or a role, or precede a credential, without being a name.
NON_NAME_WORDS = (
    (FUNCTION_WORDS | TITLES | ROLES | CREDENTIALS | NUMBER_LABELS | PHONE_LABELS) - {"a", "may", "he", "chi"}
) | parse_word_set("""
    patient name dob date time age sex ward room unit team service department clinic hospital office emergency
    radiology surgery medicine oncology neurology neurosurgery cardiology orthopedics orthopaedics urology trauma
    icu itu ed er mdt ct mri us pet findings finding impression conclusion opinion history indication comparison
    technique exam examination study report reports review note notes comment comments recommendation addendum results
    position positioning motion rotation status information care consent preparation worksheet measurements images
    imaging signed dictated reporting referring ordering reading advanced specialist specialty senior staff clinical
    medical breast chest abdomen pelvis head spine view views portable upright supine erect frontal lateral left right
    main bilateral lung lungs heart normal none unknown present aware agrees states today yesterday tomorrow also
    mild moderate severe trace stable please again call follow xxxx pa do rt am pm st mr
""")
