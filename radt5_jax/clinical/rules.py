"""The rule-based `rules` labeller, which needs no weights and no license."""

from collections.abc import Sequence

from radt5_jax.clinical.applicability import remove_background
from radt5_jax.clinical.mentions import OBSERVATION_BY_FINDING, parse_report
from radt5_jax.clinical.observations import BLANK, NEGATIVE, POSITIVE, UNCERTAIN, Labeller, Labels, build_labels

_STATE_PRECEDENCE = (BLANK, NEGATIVE, UNCERTAIN, POSITIVE)  # Lowest first, for an observation with several mentions.


def label_report(text: str) -> Labels:
    """Returns the state of each of the 14 observations in `text`. The indication of a whole report is ignored."""
    states: dict[str, str] = {}
    implied_states: dict[str, str] = {}  # "The heart is stable" applies only if its size is not stated.
    for mention in parse_report(remove_background(text)).mentions:
        name = OBSERVATION_BY_FINDING.get(mention.finding, mention.finding)
        target = implied_states if mention.is_implied else states
        target[name] = max(target.get(name, BLANK), mention.state, key=_STATE_PRECEDENCE.index)
    return build_labels(implied_states | states)


def label_reports(texts: Sequence[str]) -> list[Labels]:
    """Returns the labels of each of `texts`. Duplicates are common in report corpora, and are parsed only once."""
    labels_by_text = {text: label_report(text) for text in set(texts)}
    return [labels_by_text[text] for text in texts]


RULES = Labeller("rules", label_reports)
