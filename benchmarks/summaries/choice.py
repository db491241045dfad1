"""Generates a model's candidates once, then scores each combination of reranking weights, and times both."""

import argparse
import itertools
from collections.abc import Sequence
from functools import partial

from benchmarks.speed.rounds import time_call
from radt5_jax.__main__ import enable_huge_pages
from radt5_jax.config.schema import DecodeConfig
from radt5_jax.data.records import read_records
from radt5_jax.evaluation.metrics import compute_primary_metrics
from radt5_jax.evaluation.scores import make_evaluation_context
from radt5_jax.inference.predictor import Predictor
from radt5_jax.inference.reranking import Candidate
from radt5_jax.inference.seq2seq import T5Predictor, make_text_prediction
from radt5_jax.tasks import Record, Task

WEIGHT_GRID = {"example_weight": (0, 0.25, 0.5), "label_weight": (0, 0.2, 0.5, 1), "fact_weight": (0, 0.3)}


def print_reranking_scores(
    task: Task, records: Sequence[Record], candidates: list[list[Candidate]], config: DecodeConfig
) -> None:
    """Reranks the `candidates` of `records` with `config` and each point of WEIGHT_GRID, and prints the scores."""

    def rerank_candidates(weighted_config: DecodeConfig) -> list[Record]:
        return [
            make_text_prediction(task, record, record_candidates, weighted_config)
            for record, record_candidates in zip(records, candidates, strict=True)
        ]

    impression_scorer = make_evaluation_context(task, records).impression_scorer
    assert impression_scorer
    print(f"| {' | '.join(WEIGHT_GRID)} | ROUGE-2 | Label F1 | Flipped | Seconds |")
    # Reversed, so that the slowest combination runs first, with cold caches.
    for weights in reversed(list(itertools.product(*WEIGHT_GRID.values()))):
        weighted_config = config.model_copy(update=dict(zip(WEIGHT_GRID, weights, strict=True)) | {"quality": True})
        predictions, seconds = time_call(partial(rerank_candidates, weighted_config))
        texts = [prediction["prediction"] for prediction in predictions]
        clinical_scores = impression_scorer.make_metrics(texts)[0].compute_values()
        rouge2 = compute_primary_metrics(task, predictions, records)["rouge2"]
        scores = (rouge2, clinical_scores["micro_f1_14"], clinical_scores["flipped_negation"])
        cells = [*map(str, weights), *(f"{score:.3f}" for score in scores), f"{seconds:.1f}"]
        print(f"| {' | '.join(cells)} |")


def main() -> None:
    enable_huge_pages()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("file", help="the dev records")
    parser.add_argument("overrides", nargs="*", help="such as decode.candidates=16 decode.sample=true")
    arguments = parser.parse_args()
    predictor = Predictor.from_model(arguments.model, "summarize", arguments.overrides)
    task = predictor.task
    t5_predictor = predictor.model_predictor
    assert isinstance(t5_predictor, T5Predictor)
    records = predictor.add_retrieved_examples(read_records(arguments.file, task))
    sources = t5_predictor.tokenizer.encode(map(task.format_source, records))
    candidates, seconds = time_call(lambda: t5_predictor.generate_candidates(task, sources))
    print(f"Generating {t5_predictor.config.candidates} candidates for {len(records)} reports took {seconds:.0f} s")
    print_reranking_scores(task, records, candidates, t5_predictor.config)


if __name__ == "__main__":
    main()
