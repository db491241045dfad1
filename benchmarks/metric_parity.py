"""Compares BLEU with `sacrebleu`, and BERTScore with `bert-score`, on a file of predicted summaries.

python -m benchmarks.metric_parity PREDICTIONS.jsonl DIR/summarize/dev.jsonl
"""

import argparse

import bert_score
import numpy as np
import sacrebleu

from radt5_jax.config.runtime import Runtime
from radt5_jax.evaluation.bleu import make_bleu_metric
from radt5_jax.evaluation.predictions import align_predictions, read_predictions, read_references
from radt5_jax.inference.bertscore import load_bertscore
from radt5_jax.tasks import TASKS

MODEL = "google-bert/bert-base-uncased"
LAYER = 9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("predictions")
    parser.add_argument("references")
    arguments = parser.parse_args()
    task = TASKS["summarize"]
    references, _ = read_references(arguments.references, task)
    predictions = read_predictions(arguments.predictions, task)
    predictions = align_predictions(predictions, references, arguments.predictions, arguments.references)
    outputs = [record["prediction"] for record in predictions]
    targets = [record[task.target] for record in references]

    bleu = make_bleu_metric(outputs, targets).compute_values()["bleu"]
    expected_bleu = sacrebleu.corpus_bleu(outputs, [targets]).score
    print(f"{len(outputs)} summaries. BLEU {100 * bleu:.6f}, sacrebleu {expected_bleu:.6f}")
    actual = np.array(list(load_bertscore(MODEL, None, Runtime()).score_texts(outputs, targets).values()))
    expected = np.stack(bert_score.score(outputs, targets, model_type=MODEL, num_layers=LAYER))
    print(f"BERTScore F1 {actual[2].mean():.6f}, bert-score {expected[2].mean():.6f}")
    print(f"largest difference in a summary's precision, recall or F1: {np.abs(actual - expected).max():.1e}")


if __name__ == "__main__":
    main()
