"""Configuration of `radt5-prep derive`. The defaults are the values in the thesis."""

from dataclasses import dataclass
from fractions import Fraction


@dataclass(frozen=True)
class NliRules:
    """The thesis's thresholds for NLI labels, and options for the details that it does not specify."""

    entailment_threshold: Fraction = Fraction(7, 10)  # Exclusive lower bound on the agreement ratio.
    neutral_threshold: Fraction = Fraction(1, 2)  # Exclusive upper bound on the agreement ratio.
    contradiction_threshold: Fraction = Fraction(1, 5)  # Exclusive lower bound on the opposite ratio.
    counting_mode: str = "either"  # Where a label must be non-blank to count: either, both, findings or impression.
    uncertain_is_positive: bool = False
    count_no_finding: bool = True


THESIS_NLI_RULES = NliRules()


@dataclass(frozen=True)
class DerivationConfig:
    """The datasets to derive, and their sizes. Each size is an upper limit per report file."""

    datasets: tuple[str, ...] = ()  # If empty, all datasets for which labels are available.
    section: str = "impression"  # The input section of chex and chex_all.
    records_per_observation: int = 15_843
    held_out_records_per_observation: int = 2_000
    max_nli_pairs: int = 6_000  # Back-translation doubles it to the thesis's 12,000.
    max_paraphrase_pairs: int = 1_476
    balance: bool = True
    held_out_pairs: bool = False  # Opt-in, because machine-labelled pairs in dev would affect checkpoint selection.
    nli_rules: NliRules = THESIS_NLI_RULES
    seed: int = 0
    corpus_name: str = "derived"


DEFAULT_CONFIG = DerivationConfig()
