"""The 14 CheXpert observations, their four states, and the text format of the one-pass labelling task."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

STATES = BLANK, POSITIVE, NEGATIVE, UNCERTAIN = ("blank", "positive", "negative", "uncertain")
PRESENT_STATES = (POSITIVE, UNCERTAIN)  # The states that count as 1 when labels are binarized.
NO_FINDING = "No Finding"

# CheXpert's names in the order of CheXbert's heads, each with a short name that is one token of T5's vocabulary.
_SHORT_NAMES = {
    "Enlarged Cardiomediastinum": "middle",
    "Cardiomegaly": "heart",
    "Lung Opacity": "shadow",
    "Lung Lesion": "mass",
    "Edema": "swelling",
    "Consolidation": "consolidation",
    "Pneumonia": "pneumonia",
    "Atelectasis": "collapse",
    "Pneumothorax": "air",
    "Pleural Effusion": "fluid",
    "Pleural Other": "membrane",
    "Fracture": "fracture",
    "Support Devices": "device",
    NO_FINDING: "normal",
}
OBSERVATIONS = tuple(_SHORT_NAMES)
FINDINGS = OBSERVATIONS[:-1]  # The 13 that a report can mention.
ONE_PASS_SLOTS: tuple[tuple[str, tuple[str, ...]], ...] = tuple(
    (name, (BLANK, POSITIVE) if observation == NO_FINDING else STATES) for observation, name in _SHORT_NAMES.items()
)

Labels = tuple[str, ...]  # A state for each of OBSERVATIONS.


@dataclass(frozen=True)
class Labeller:
    """A function, `label`, that maps report texts to their labels, and the `name` under which results are reported."""

    name: str
    label: Callable[[Sequence[str]], list[Labels]]


def build_labels(states: Mapping[str, str]) -> Labels:
    """Returns the labels for `states`, which maps finding names to states. Observations not in `states` are blank.

    No Finding is positive unless `states` has a positive or uncertain entry other than Support Devices.
    """
    is_abnormal = any(state in PRESENT_STATES and name != "Support Devices" for name, state in states.items())
    return (*(states.get(name, BLANK) for name in FINDINGS), BLANK if is_abnormal else POSITIVE)


def format_labels(labels: Labels) -> str:
    """Returns `labels` as the target text of the one-pass task: each short name followed by its state."""
    return " ".join(f"{name} {state}" for (name, _), state in zip(ONE_PASS_SLOTS, labels, strict=True))


def parse_labels(text: str) -> Labels:
    """Returns the labels in `text`. Raises ValueError if `text` is not in the format of `format_labels`."""
    words = text.split()
    labels = tuple(words[1::2])
    if words[::2] != list(_SHORT_NAMES.values()) or len(labels) != len(ONE_PASS_SLOTS):
        raise ValueError(f"expected the {len(ONE_PASS_SLOTS)} short names in order, each followed by its state")
    for (name, allowed_states), state in zip(ONE_PASS_SLOTS, labels, strict=True):
        if state not in allowed_states:
            raise ValueError(f"the state after {name!r} must be one of {', '.join(allowed_states)}")
    return labels
