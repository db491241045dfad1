"""Separates the addenda of a report, and distinguishes a correction from an administrative note."""

import re
from collections import Counter

from radt5_jax.clinical.identifiers import PLACEHOLDER, replace_identifiers
from radt5_jax.clinical.identifiers.vocabulary import FUNCTION_WORDS, ROLES, TITLES, split_letter_words
from radt5_jax.clinical.sections.boilerplate import remove_boilerplate
from radt5_jax.clinical.sections.headings import Block
from radt5_jax.clinical.sections.sentences import split_sentences

_MAIN_KINDS = ("findings", "report", "impression", "combined", "interpretation", "summary")
_CORRECTION = re.compile(
    r"\b(?:should (?:read|state|say|have)|disagree|missed|overlooked|(?:second|further) review|retract\w*|in retrospect"
    r"|not (?:previously |originally |initially )?(?:mentioned|described|reported)"
    r"|(?:notified|informed|told|aware) (?:of|about|that) (?!(?:the )?(?:\w+ )?(?:finding|result|report"
    r"|this|above)))\b",
    re.IGNORECASE,
)
_ADMINISTRATIVE = re.compile(
    r"\b(?:no (?:other )?changes? (?:to|in) (?:the )?(?:\w+ )?(?:report|findings|impression|interpretation|conclusion)"
    r"|(?:report|findings|impression|interpretation|conclusion) (?:\w+ ){1,2}unchanged|billing|coding|administrative"
    r"|receipt|dlp|ctdi\w*|(?:radiation|contrast) dose|agree with)\b|^\W*(?:called|no change)\W*$",
    re.IGNORECASE,
)
_ATTRIBUTION = re.compile(r".{0,80}?:(?!\d)")  # As in "by Dr. Lee on 3/4/2020:".
_ATTRIBUTION_WORDS = (
    FUNCTION_WORDS | ROLES | TITLES | {"am", "pm", "md", "added", "created", "dated", "start", "begins"}
)


def separate_addenda(blocks: list[Block]) -> tuple[list[Block], list[str]]:
    """Returns the blocks of the original report, and the text of each addendum."""
    original_blocks: list[Block] = []
    addenda: list[list[Block]] = []
    is_in_addendum = False
    for block in blocks:
        if block.kind == "addendum":
            is_in_addendum = True
            addenda.append([])
        elif block.kind == "break" or (block.kind == "separator" and addenda and addenda[-1][0].text.strip()):
            is_in_addendum = False
        (addenda[-1] if is_in_addendum else original_blocks).append(block)
    if addenda and not any(block.kind in _MAIN_KINDS for block in original_blocks):
        # An addendum at the top ends at the first heading of the report.
        original_blocks += addenda[-1][1:]
        del addenda[-1][1:]
    return original_blocks, ["\n".join(block.text for block in addendum) for addendum in addenda]


def extract_correction(addendum: str, counts: Counter[str]) -> str:
    """Returns the clinical text of `addendum`, or "" if it is administrative. Counts it in `counts`."""
    attribution = _ATTRIBUTION.match(addendum)
    if attribution and not _has_content_words(attribution[0]):
        addendum = addendum[attribution.end() :]
    sentences = split_sentences(remove_boilerplate(addendum, Counter()))
    correction = "".join(filter(_is_clinical, sentences)).strip()
    if not correction and _CORRECTION.search(addendum):
        correction = addendum.strip()
    counts["correcting addendum" if correction else "administrative addendum"] += 1
    return correction


def _is_clinical(sentence: str) -> bool:
    if _CORRECTION.search(sentence):
        return True
    return _has_content_words(sentence) and not _ADMINISTRATIVE.search(" ".join(sentence.split()))


def _has_content_words(text: str) -> bool:
    """Returns whether `text` has more than an author and a time."""
    return not _ATTRIBUTION_WORDS.issuperset(split_letter_words(PLACEHOLDER.sub(" ", replace_identifiers(text))))
