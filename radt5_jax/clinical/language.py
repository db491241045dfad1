"""Detects texts that no English rule can read: placeholders and other languages."""

import re

from radt5_jax.tables.missing import is_missing_value

_WORD = re.compile(r"[^\W\d_]+")
_REDACTION = re.compile(r"x{3,}|\[[^\[\]]{0,40}\]")
_PLACEHOLDER = re.compile(
    r"|none|nil|missing|unknown|blank|empty|undefined|tbd|tbc|value|ref|name|div|test|deleted"
    r"|(?:(?:final )?report |dictation )?(?:pending|to follow|not available|unavailable|in progress)|not applicable"
    r"|no (?:report|text|data|dictation)(?: available)?|(?:exam |study |examination )?cancell?ed"
    r"|(?:please )?(?:see|as|same as) (?:the )?(?:above|below|report|findings|impression|addendum|attached)(?: \w+)?"
)
_ENGLISH_WORDS = frozenset(
    _WORD.findall("""
    the is are was and of with without there not or to for from within has have seen noted left right heart lung
    lungs chest clear size disease acute mild small large unchanged stable evidence findings effusion""")
)
# Frequent words of reports in Spanish, Portuguese, French, Italian, German, Dutch, Polish, Turkish and the Nordic
# languages. None is an English word or a usual abbreviation in English reports.
_FOREIGN_WORDS = frozenset(
    _WORD.findall("""
    el los las del con sin una que por para y se hay derecho derecha izquierdo izquierda derrame hallazgos pulmones
    alteraciones signos cardiomegalia normales sem com uma em dos das direito direita esquerdo esquerda
    le les des du une avec sans pas est sont dans droit droite gauche aucun aucune anomalie pulmonaire thoracique
    il della delle nella nei sono senza destro destra sinistro sinistra versamento polmonare norma
    der die und mit ohne kein keine keiner nicht ist sind im rechts links rechten linken nachweis befund erguss lunge
    het een van geen zonder afwijkingen bez nie jest oraz po prawej lewej zmian ve ile yok sol
    och ingen inga utan og ikke uden uten""")
)


def is_placeholder(text: str) -> bool:
    """Returns whether `text` stands for a missing report, as "N/A", "___" and "See above." do."""
    if is_missing_value(text):
        return True
    return _PLACEHOLDER.fullmatch(" ".join(_WORD.findall(_REDACTION.sub(" ", text.lower())))) is not None


def is_english(text: str) -> bool:
    """Returns whether `text` has at least as many common English words as foreign or non-ASCII words."""
    words = _WORD.findall(text.lower())
    foreign_count = sum(word in _FOREIGN_WORDS or (len(word) > 2 and not word.isascii()) for word in words)
    if foreign_count * 10 <= len(words):  # As with an eponym or a name.
        return True
    return sum(word in _ENGLISH_WORDS for word in words) >= foreign_count
