"""Resolves the value of `--labeller`. JAX is imported only for a labeller that is a model."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from radt5_jax.clinical.applicability import BLANK_LABELS, remove_background
from radt5_jax.clinical.label_files import read_labels
from radt5_jax.clinical.observations import FINDINGS, Labeller, Labels, build_labels, parse_labels
from radt5_jax.clinical.rules import RULES
from radt5_jax.config.runtime import Runtime
from radt5_jax.errors import UserError
from radt5_jax.storage import get_absolute_path
from radt5_jax.tables.archives import get_format_suffix
from radt5_jax.tables.reader import TABLE_SUFFIXES

if TYPE_CHECKING:
    from radt5_jax.inference.predictor import Predictor

_CHEXBERT_PREFIX = "chexbert:"
_REPORT_CHUNK_SIZE = 20_000  # Bounds memory use, because the task `chex` needs 13 prompts per report.


def is_label_file(spec: str) -> bool:
    """Returns whether the labeller `spec` has the suffix of a table file."""
    return get_format_suffix(spec) in TABLE_SUFFIXES


def load_labeller(spec: str, platform: str | None = None, overrides: Sequence[str] = ()) -> Labeller:
    """Returns the labeller for `spec`: `rules`, `chexbert:PATH`, a run, an export, or a label file with report text.

    Raises UserError if `spec` is none of these, or if `overrides` is given and `spec` is not a run or an export.
    """
    is_t5 = not (spec == RULES.name or spec.startswith(_CHEXBERT_PREFIX) or is_label_file(spec))
    if is_t5:
        if "/" not in spec and not get_absolute_path(spec).exists():
            raise UserError(
                f"unknown labeller {spec!r}; expected rules, chexbert:PATH, a run, an export or a label file"
            )
        return make_t5_labeller(_open_t5_predictor(spec, Runtime(platform), overrides))
    if overrides:
        raise UserError(f"the override {overrides[0]} requires a labeller that is a run or an export, got {spec!r}")
    if spec.startswith(_CHEXBERT_PREFIX):
        from radt5_jax.inference.chexbert import load_chexbert

        return load_chexbert(spec.removeprefix(_CHEXBERT_PREFIX), Runtime(platform))
    return RULES if spec == RULES.name else read_labels(spec).create_labeller()


def make_t5_labeller(predictor: "Predictor") -> Labeller:
    """Returns a labeller that runs `predictor`, whose task is `chex_all` or `chex`.

    `chex` has no prompt for No Finding, which is derived from the other 13 observations. A report that
    cannot be predicted, such as one that is too long, gets BLANK_LABELS.
    """

    def label_chunk(reports: list[dict[str, str]]) -> list[Labels]:
        if predictor.task.slots:
            outputs = predictor.predict_records(reports, Counter())
            return [BLANK_LABELS if "error" in output else parse_labels(output["prediction"]) for output in outputs]
        queries = [report | {"observation": name} for report in reports for name in FINDINGS]
        states = (output["prediction"] for output in predictor.predict_records(queries, Counter()))
        report_states = [{name: next(states) for name in FINDINGS} for _ in reports]
        return [BLANK_LABELS if None in by_name.values() else build_labels(by_name) for by_name in report_states]

    def label_texts(texts: Sequence[str]) -> list[Labels]:
        reports = [
            {"id": str(row_number), "text": " ".join(remove_background(text).split())}
            for row_number, text in enumerate(texts, 1)
        ]
        labels = []
        for start in range(0, len(reports), _REPORT_CHUNK_SIZE):
            labels += label_chunk(reports[start : start + _REPORT_CHUNK_SIZE])
        return labels

    return Labeller(f"T5 {predictor.task.name}", label_texts)


def _open_t5_predictor(model: str, runtime: Runtime, overrides: Sequence[str]) -> "Predictor":
    from radt5_jax.inference.loading import open_model
    from radt5_jax.inference.predictor import Predictor

    for task in ("chex_all", "chex"):
        if task in open_model(model, task, require_weights=False).trained_on:
            # Labels are scored regardless of the run's setting, because generated text may not be a valid state.
            return Predictor.from_model(model, task, [*overrides, "decode.labels=score"], runtime)
    raise UserError(f"{model} is not a run or export trained on chex_all or chex, so it cannot label reports")
