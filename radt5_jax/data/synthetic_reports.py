"""Synthetic chest reports. Each is generated from a list of facts, which gives its 14 labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from radt5_jax.clinical.observations import NEGATIVE, POSITIVE, UNCERTAIN, Labels, build_labels

LATERALITIES = ("left", "right")
_NODULE_SIZES = ("<5 mm", "4 mm", "6 mm", "8 mm", "12 mm", "2 cm")


@dataclass(frozen=True)
class ObservationTerms:
    """The synonyms and modifiers of one observation. An impression uses the first of `names`."""

    names: tuple[str, ...]
    grades: tuple[str, ...] = ("",)
    has_laterality: bool = True


OBSERVATION_TERMS = {
    "Enlarged Cardiomediastinum": ObservationTerms(
        ("mediastinal widening", "widening of the mediastinum"), has_laterality=False
    ),
    "Cardiomegaly": ObservationTerms(
        ("cardiomegaly", "cardiac enlargement"), ("mild", "moderate", "severe"), has_laterality=False
    ),
    "Lung Opacity": ObservationTerms(("lung opacity", "pulmonary opacity"), ("faint", "patchy")),
    "Lung Lesion": ObservationTerms(("lung nodule", "pulmonary nodule"), _NODULE_SIZES),
    "Edema": ObservationTerms(("pulmonary edema", "edema"), ("mild", "moderate"), has_laterality=False),
    "Consolidation": ObservationTerms(("consolidation", "lung consolidation"), ("dense", "patchy")),
    "Pneumonia": ObservationTerms(("pneumonia", "lung infection")),
    "Atelectasis": ObservationTerms(("atelectasis", "atelectatic change"), ("mild", "linear")),
    "Pneumothorax": ObservationTerms(("pneumothorax",), ("small", "large")),
    "Pleural Effusion": ObservationTerms(("pleural effusion", "effusion"), ("small", "moderate", "large")),
    "Pleural Other": ObservationTerms(("pleural thickening",), ("mild", "smooth")),
    "Fracture": ObservationTerms(("rib fracture",), ("acute", "displaced")),
    "Support Devices": ObservationTerms(("chest tube", "chest drain")),
}
_SENTENCE_TEMPLATES = {
    POSITIVE: ("There is {}.", "{} is seen.", "{} is present."),
    NEGATIVE: ("No {}.", "There is no {}.", "No {} is seen."),
    UNCERTAIN: ("Possible {}.", "There may be {}.", "Cannot exclude {}."),
}
_FILLER_SENTENCES = (
    "The diaphragm is smooth.",
    "The trachea is midline.",
    "Lung volumes are normal.",
    "Soft tissues are normal.",
    "The spine is straight.",
    "The upper abdomen is normal.",
)
_INDICATIONS = ("cough", "fever", "chest pain", "shortness of breath", "a recent fall", "weight loss")


@dataclass(frozen=True)
class SyntheticFact:
    """The state of one observation, with optional modifiers."""

    observation: str
    state: str
    laterality: str = ""
    grade: str = ""

    def format_phrase(self, name: str) -> str:
        """Returns `name` after the modifiers, as in "small left effusion"."""
        return " ".join(word for word in (self.grade, self.laterality, name) if word)


@dataclass(frozen=True)
class SyntheticReport:
    """A synthetic report. `labels` describes its findings."""

    background: str
    findings: str
    impression: str
    labels: Labels


def generate_fact(rng: Random, observation: str, state: str) -> SyntheticFact:
    """Returns a fact about `observation` with random modifiers that are valid for `state`."""
    terms = OBSERVATION_TERMS[observation]
    laterality = rng.choice(LATERALITIES) if terms.has_laterality and state != NEGATIVE else ""
    grade = rng.choice(terms.grades) if state == POSITIVE else ""
    return SyntheticFact(observation, state, laterality, grade)


def generate_sentence(rng: Random, fact: SyntheticFact) -> str:
    """Returns a sentence that states `fact`, with a random synonym and template."""
    name = rng.choice(OBSERVATION_TERMS[fact.observation].names)
    template = rng.choice(_SENTENCE_TEMPLATES[fact.state])
    return _capitalize_first_letter(template.format(fact.format_phrase(name)))


def format_impression(facts: Sequence[SyntheticFact]) -> str:
    """Returns the positive and uncertain `facts` in a fixed phrasing, so that the findings determine the impression."""
    sentences = []
    for fact in facts:
        if fact.state == NEGATIVE:
            continue
        phrase = fact.format_phrase(OBSERVATION_TERMS[fact.observation].names[0])
        sentences.append(f"Possible {phrase}." if fact.state == UNCERTAIN else f"{_capitalize_first_letter(phrase)}.")
    return " ".join(sentences) or "No acute disease."


def generate_report(rng: Random) -> SyntheticReport:
    """Returns a report with four facts, of which up to two are abnormal, and one filler sentence."""
    [abnormal_count] = rng.choices((0, 1, 2), weights=(1, 3, 1))
    states = rng.choices((POSITIVE, UNCERTAIN), weights=(3, 1), k=abnormal_count)
    states += [NEGATIVE] * (4 - abnormal_count)
    rng.shuffle(states)
    observations = rng.sample(list(OBSERVATION_TERMS), len(states))
    facts = [generate_fact(rng, observation, state) for observation, state in zip(observations, states, strict=True)]
    sentences = [generate_sentence(rng, fact) for fact in facts]
    sentences.insert(rng.randint(0, len(sentences)), rng.choice(_FILLER_SENTENCES))
    age = rng.randint(18, 90)
    sex = rng.choice(("man", "woman"))
    return SyntheticReport(
        background=f"{age}-year-old {sex} with {rng.choice(_INDICATIONS)}.",
        findings=" ".join(sentences),
        impression=format_impression(facts),
        labels=build_labels({fact.observation: fact.state for fact in facts}),
    )


def _capitalize_first_letter(sentence: str) -> str:
    return sentence[0].upper() + sentence[1:]
