"""Resolves the scope of each negation cue and hedge cue in a sentence."""

from dataclasses import dataclass, field

from radt5_jax.clinical.lexer import Term
from radt5_jax.clinical.observations import NEGATIVE, POSITIVE, UNCERTAIN

_CONTENT_ROLES = {"finding", "organ", "size", "abnormal", "word"}
_STATE_BY_CUE_TYPE = {"negation": NEGATIVE, "hedge": UNCERTAIN}


@dataclass(slots=True)
class Scope:
    """The terms that one cue makes negative or uncertain."""

    state: str
    terms: list[Term] = field(default_factory=list)

    def add_term(self, term: Term) -> None:
        """Adds `term` to the scope and sets its state to the scope's."""
        term.state = self.state
        self.terms.append(term)


def apply_cues(sentence: list[Term]) -> list[Scope]:
    """Sets the state of each term of `sentence` in place, and returns the scope of each cue."""
    scopes: list[Scope] = []
    open_scope: Scope | None = None  # The scope of the forward cue that applies to the next term.
    backward_start = 0  # A backward cue extends no further than this index, so that no term is scanned twice.
    is_last_cue_negation = False
    last_or_index = max((index for index, term in enumerate(sentence) if term.role == "or"), default=-1)
    for index, term in enumerate(sentence):
        cue_type, _, direction = term.role.partition(" ")
        if cue_type in _STATE_BY_CUE_TYPE:
            scope = Scope(_STATE_BY_CUE_TYPE[cue_type])
            if direction == "prefix":
                for next_term in sentence[index + 1 : index + 2]:
                    scope.add_term(next_term)
                scopes.append(scope)
                continue
            if _is_negative_answer(sentence, index):
                if not _has_contrary_answer(sentence, index):
                    _apply_backward_cue(sentence[backward_start:index], scope)
                open_scope = None
                backward_start = index + 1
            elif direction == "backward" or (direction == "either" and _is_phrase_end(sentence, index)):
                _apply_backward_cue(sentence[backward_start:index], scope)
                open_scope = None
                backward_start = index + 1
            elif open_scope and open_scope.state == NEGATIVE and scope.state == UNCERTAIN:
                continue  # "No opacity suspicious for pneumonia" negates both findings.
            else:
                open_scope = scope
            is_last_cue_negation = scope.state == NEGATIVE
            scopes.append(scope)
        elif term.role == "inference":
            open_scope = Scope(NEGATIVE if is_last_cue_negation else UNCERTAIN)
            scopes.append(open_scope)
        elif term.role in ("alternative", "or") and not (open_scope and open_scope.state == NEGATIVE):
            # "Atelectasis or scarring" gives two interpretations of one opacity, so both are uncertain.
            if index > 0 and sentence[index - 1].role == "finding":
                if open_scope is None or term.role == "alternative":
                    open_scope = Scope(UNCERTAIN)
                    scopes.append(open_scope)
                open_scope.add_term(sentence[index - 1])
        elif term.role == "terminator":
            open_scope = None
            backward_start = index + 1
            is_last_cue_negation = False
        elif term.role == "colon":
            if open_scope and open_scope.terms:  # The scope of "negative for:" continues.
                open_scope = None
            scopes.extend(_negate_restated_field(sentence, index))
        elif term.role == "verb" or (index > last_or_index and _is_statement_start(sentence, index)):
            open_scope = None
        elif open_scope and term.role in _CONTENT_ROLES:
            open_scope.add_term(term)
    return scopes


def _is_negative_answer(sentence: list[Term], index: int) -> bool:
    """Returns whether the cue at `index` is the value of a template field, as in "Pneumothorax: No"."""
    if index < 2 or sentence[index - 1].role != "colon" or not sentence[index].role.startswith("negation"):
        return False
    following_terms = sentence[index + 1 : index + 5]
    if not following_terms or following_terms[0].role in ("comma", "terminator", "colon"):
        return True
    if sentence[index - 2].role != "finding":
        return False
    # Either no other finding follows ("none on the left"), or the next field does ("NO EFFUSION: YES").
    roles = {term.role for term in following_terms}
    return "colon" in roles or (sentence[index].role != "negation forward" and "finding" not in roles)


def _has_contrary_answer(sentence: list[Term], index: int) -> bool:
    """Returns whether the negative answer at `index` is partial, as in "none on the right, small on the left"."""
    roles = [term.name if term.role == "size" else term.role for term in sentence[index + 1 : index + 8]]
    return "side" in roles and not {"qualifier", "large"}.isdisjoint(roles) and {"finding", "colon"}.isdisjoint(roles)


def _negate_restated_field(sentence: list[Term], index: int) -> list[Scope]:
    """Negates the field before the colon at `index` if its value denies it, as in "Fracture: No acute fracture".

    Returns the scope, or no scope if the field is not negated.
    """
    field_terms = [term for term in sentence[max(0, index - 4) : index] if term.role == "finding"]
    value = sentence[index + 1 : index + 6]
    if not (field_terms and value):
        return []
    value_findings = {term.name for term in value if term.role == "finding"}
    is_restated = not value_findings or field_terms[-1].name in value_findings
    is_normal = len(value) == 1 and value[0].name == "normal"
    if not (is_normal or (value[0].name == "no" and value[0].role == "negation forward" and is_restated)):
        return []
    scope = Scope(NEGATIVE)
    scope.add_term(field_terms[-1])
    return [scope]


def _is_phrase_end(sentence: list[Term], index: int) -> bool:
    """Returns whether the cue at `index` ends its phrase.

    True for "the effusion has resolved". False for "resolved effusion" and "there is possible effusion".
    """
    next_role = sentence[index + 1].role if index + 1 < len(sentence) else "terminator"
    if next_role in ("terminator", "comma", "colon", "conjunction", "preposition"):
        return True
    is_after_verb = index > 1 and sentence[index - 1].role == "verb" and sentence[index - 2].role != "terminator"
    return is_after_verb and sentence[index].role == "negation either"


def _is_statement_start(sentence: list[Term], index: int) -> bool:
    """Returns whether the term at `index` starts a new statement instead of continuing a list.

    True for the comma in "no pneumothorax, small effusion".
    """
    if sentence[index].role not in ("comma", "conjunction") or index + 1 == len(sentence):
        return False
    next_term = sentence[index + 1]
    is_comma_before_side = sentence[index].role == "comma" and next_term.role == "side"
    is_qualified = next_term.role == "qualifier" or next_term.name in ("stable", "normal", "large")
    return sentence[index].name == "with" or is_qualified or is_comma_before_side


def _apply_backward_cue(preceding_terms: list[Term], scope: Scope) -> None:
    """Adds the last phrase of `preceding_terms` to `scope`, and the rest of the list if that phrase ends one."""
    is_in_list = False
    for term in reversed(preceding_terms):
        is_boundary = term.role in ("verb", "colon") or term.name == "with" or (term.role == "comma" and not is_in_list)
        if scope.terms and is_boundary:
            return
        is_in_list = is_in_list or term.role in ("conjunction", "or")
        if term.role in _CONTENT_ROLES and (term.state == POSITIVE or scope.state == NEGATIVE):
            scope.add_term(term)
