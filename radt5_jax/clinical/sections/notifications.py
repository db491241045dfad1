"""Recognizes a sentence that records who was told of a result."""

import re

from radt5_jax.clinical.identifiers.vocabulary import (
    CREDENTIALS,
    PHONE_LABELS,
    ROLES,
    TITLES,
    parse_word_set,
    split_letter_words,
)

CUE_WORDS = parse_word_set("""
    discussed communicated notified informed telephoned phoned called paged bleeped relayed conveyed faxed emailed
    mailed acknowledged spoke alerted escalated flagged contacted aware given sent reported delivered provided
    transmitted forwarded entered told shared reviewed back readback w reached
""")

_VERB = re.compile(
    r"\b(?:discussed|communicated|notified|informed(?!\s+(?:written\s+|verbal\s+)?consent)|"
    r"(?:tele)?phoned|paged|bleeped"
    r"|(?<!so.)called|relayed|conveyed|faxed|e?-?mailed|acknowledged|spoke|alerted|escalated|flagged|contacted|told|d/w"
    r"|(?<=was\s)reached|(?:made|is|are)\s+aware|read[ -]?back"
    r"|(?P<generic>(?:given|sent|reported|delivered|provided|transmitted|forwarded)\s+(?:to|via)|entered"
    r"|(?:reviewed|shared)\s+with))\b",
    re.IGNORECASE,
)
_RESULT_WORDS = parse_word_set("""
    finding findings result results report impression case alert value copy message letter notification above
    recommendation recommendations read interpretation
""")
_PERSON_WORDS = (TITLES | ROLES | CREDENTIALS | PHONE_LABELS) - {"extension", "mobile"} | parse_word_set("""
    i we team patient staff service ward office department ed er icu
""")
_SUBJECT_WORDS = _RESULT_WORDS | _PERSON_WORDS | {"this", "these", "it"}
_TIME = re.compile(r"\d[:.]\d\d\b|\bat\s+(?:\d{4}|_)|\d/\d\d?/\d")
_ADVICE = re.compile(
    r"\b(?:should|to|could|can|may|must|recommend\w*(?: \w+){1,3}) be\s+(?:\w+ly\s+)?\Z|\bas\s+\Z", re.I
)
_CLAUSE_SEPARATOR = re.compile(r"[,;(]|\s[-–—]\s|\s(?:and|which)\s(?=this|these|was|were|has|have)", re.IGNORECASE)
_AUXILIARIES = re.compile(r"(?:\s(?:was|were|is|are|ha(?:s|ve)\sbeen|\w+ly)){0,3}\s?\Z", re.IGNORECASE)
_ADVERBIAL_START = re.compile(r"\W*(?:at|on|after|following|upon|per|due|because|given|of note|additionally)\b", re.I)
_ASSESSMENT = re.compile(r"\b(?:consistent|compatible|concerning|suspicious|suggest\w+|keeping)\b", re.IGNORECASE)


def remove_notification(sentence: str, words: list[str]) -> str | None:
    """Returns the clinical text that precedes the notification in `sentence`, or None if it has no notification.

    "Large pneumothorax, discussed with Dr. Lee." gives "Large pneumothorax.", and "Dr. Lee was notified." gives "".
    `words` is `split_letter_words(sentence)`.
    """
    verb = None if CUE_WORDS.isdisjoint(words) else _VERB.search(sentence)
    if verb is None:
        return None
    prefix = " ".join(sentence[: verb.start()].split()) + " "
    has_result = not _RESULT_WORDS.isdisjoint(split_letter_words(prefix))
    has_recipient = not _PERSON_WORDS.isdisjoint(words) or _TIME.search(sentence) is not None
    if verb["generic"]:
        is_notification = has_result and has_recipient
    else:
        is_notification = has_recipient or has_result or not prefix.strip()
    if not is_notification or _ADVICE.search(prefix):
        return None

    end = 0  # Of the leading clauses that are clinical.
    start = 0
    for separator in _CLAUSE_SEPARATOR.finditer(prefix):
        if not _is_clinical_clause(prefix[start : separator.start()]):
            break
        end, start = separator.start(), separator.end()
    else:
        subject = _AUXILIARIES.sub("", prefix[start:])
        if not end and subject != prefix.rstrip() and _is_clinical_clause(subject):
            end = len(subject)
    return f"{prefix[:end].rstrip()}." if end else ""


def _is_clinical_clause(clause: str) -> bool:
    words = split_letter_words(clause)
    if _ASSESSMENT.search(clause):
        return True
    return bool(words) and _SUBJECT_WORDS.isdisjoint(words) and not _ADVERBIAL_START.match(clause)
