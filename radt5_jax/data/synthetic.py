"""The built-in demo corpus: synthetic records for five tasks."""

from collections.abc import Callable
from dataclasses import replace
from random import Random

from radt5_jax.clinical.observations import BLANK, NEGATIVE, POSITIVE, STATES, UNCERTAIN
from radt5_jax.data.synthetic_reports import (
    LATERALITIES,
    OBSERVATION_TERMS,
    SyntheticFact,
    generate_fact,
    generate_report,
    generate_sentence,
)
from radt5_jax.tasks import Record

_OBSERVATIONS = list(OBSERVATION_TERMS)
_LATERAL_OBSERVATIONS = [observation for observation, terms in OBSERVATION_TERMS.items() if terms.has_laterality]


def generate_demo_corpus(
    train: int = 256, dev: int = 32, test: int = 48, seed: int = 0
) -> dict[str, dict[str, list[Record]]]:
    """Returns records by task and split. `train`, `dev` and `test` are the record counts for each task.

    The labels are balanced, and no patient occurs in two splits.
    """
    split_sizes = {"train": train, "dev": dev, "test": test}
    return {
        task_name: {split: _generate_split(task_name, split, size, seed) for split, size in split_sizes.items()}
        for task_name in _RECORD_GENERATORS
    }


def _generate_split(task_name: str, split: str, record_count: int, seed: int) -> list[Record]:
    rng = Random(f"{seed} {task_name} {split}")  # One stream per split, so that its size affects no other split.
    records = [_RECORD_GENERATORS[task_name](rng, index) for index in range(record_count)]
    rng.shuffle(records)
    return [
        {"id": f"{task_name}-{split}-{index}", "patient": f"{split}-{index // 2}", **record}
        for index, record in enumerate(records)
    ]


def _generate_summarize_record(rng: Random, _index: int) -> Record:
    report = generate_report(rng)
    return {"background": report.background, "findings": report.findings, "impression": report.impression}


def _generate_nli_record(rng: Random, index: int) -> Record:
    observation, unrelated_observation = rng.sample(_OBSERVATIONS, 2)
    state, opposite_state = rng.sample((POSITIVE, NEGATIVE), 2)
    labeled_hypotheses = (
        ("entailment", SyntheticFact(observation, state)),
        ("neutral", SyntheticFact(unrelated_observation, rng.choice((POSITIVE, NEGATIVE)))),
        ("contradiction", SyntheticFact(observation, opposite_state)),
    )
    label, hypothesis_fact = labeled_hypotheses[index % len(labeled_hypotheses)]
    premise = generate_sentence(rng, generate_fact(rng, observation, state))
    return {"premise": premise, "hypothesis": generate_sentence(rng, hypothesis_fact), "label": label}


def _generate_sts_record(rng: Random, index: int) -> Record:
    observation, unrelated_observation = rng.sample(_LATERAL_OBSERVATIONS, 2)
    fact = generate_fact(rng, observation, POSITIVE)
    facts_by_score = (
        SyntheticFact(unrelated_observation, NEGATIVE),
        generate_fact(rng, unrelated_observation, POSITIVE),
        SyntheticFact(observation, NEGATIVE),
        SyntheticFact(observation, UNCERTAIN, fact.laterality),
        _flip_laterality(fact),
        fact,
    )
    score = index % len(facts_by_score)
    return _generate_sentence_pair(rng, fact, facts_by_score[score]) | {"score": float(score)}


def _generate_paraphrase_record(rng: Random, index: int) -> Record:
    observation, unrelated_observation = rng.sample(_LATERAL_OBSERVATIONS, 2)
    fact = generate_fact(rng, observation, POSITIVE)
    if index % 2:
        return _generate_sentence_pair(rng, fact, fact) | {"label": "equivalent"}
    different_facts = (
        _flip_laterality(fact),
        SyntheticFact(observation, NEGATIVE),
        generate_fact(rng, unrelated_observation, POSITIVE),
    )
    return _generate_sentence_pair(rng, fact, rng.choice(different_facts)) | {"label": "not_equivalent"}


def _generate_chex_record(rng: Random, index: int) -> Record:
    observation, *distractors = rng.sample(_OBSERVATIONS, 3)
    label = STATES[index % len(STATES)]
    facts = [generate_fact(rng, distractor, rng.choice((POSITIVE, NEGATIVE, UNCERTAIN))) for distractor in distractors]
    if label != BLANK:
        facts[rng.randrange(len(facts))] = generate_fact(rng, observation, label)
    text = " ".join(generate_sentence(rng, fact) for fact in facts)
    return {"text": text, "observation": observation, "label": label}


def _flip_laterality(fact: SyntheticFact) -> SyntheticFact:
    return replace(fact, laterality=LATERALITIES[1 - LATERALITIES.index(fact.laterality)])


def _generate_sentence_pair(rng: Random, first_fact: SyntheticFact, second_fact: SyntheticFact) -> Record:
    """Returns two distinct sentences, even if the facts are equal."""
    sentence1 = generate_sentence(rng, first_fact)
    sentence2 = generate_sentence(rng, second_fact)
    while sentence2 == sentence1:
        sentence2 = generate_sentence(rng, second_fact)
    return {"sentence1": sentence1, "sentence2": sentence2}


# Each generator takes the record's index, and cycles through the task's labels with it.
_RECORD_GENERATORS: dict[str, Callable[[Random, int], Record]] = {
    "summarize": _generate_summarize_record,
    "nli": _generate_nli_record,
    "sts": _generate_sts_record,
    "paraphrase": _generate_paraphrase_record,
    "chex": _generate_chex_record,
}
