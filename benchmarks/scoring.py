"""Times `radt5 score` on 10,000 summaries, alone and with baselines from 100,000 training reports.

python -m benchmarks.scoring DIR/summarize/train.jsonl
"""

import argparse
import tempfile
from random import Random

from benchmarks.inputs import recombine_reports
from benchmarks.speed.rounds import RADT5_ARGUMENTS, time_command
from radt5_jax.data.records import read_records
from radt5_jax.storage import write_records
from radt5_jax.tasks import TASKS

SUMMARY_COUNT = 10_000
TRAINING_REPORT_COUNT = 100_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="the summarization records whose sentences are recombined")
    reports = read_records(parser.parse_args().file, TASKS["summarize"])
    rng = Random(0)
    with tempfile.TemporaryDirectory() as directory:
        predictions_path = f"{directory}/predictions.jsonl"
        test_path = f"{directory}/test.jsonl"
        train_path = f"{directory}/train.jsonl"
        predictions = (
            {"id": record["id"], "prediction": record["impression"]}
            for record in recombine_reports(reports, SUMMARY_COUNT, rng)
        )
        write_records(predictions_path, predictions)
        write_records(test_path, recombine_reports(reports, SUMMARY_COUNT, rng))
        write_records(train_path, recombine_reports(reports, TRAINING_REPORT_COUNT, rng))
        command = [*RADT5_ARGUMENTS, "score", predictions_path, "--references", test_path, "--task=summarize", "--json"]
        for name, options in {"intervals and clinical checks": [], "and baselines": ["--train", train_path]}.items():
            result = time_command([*command, *options])
            print(f"{name}: {result.seconds:.1f} s, peak {result.peak_megabytes:,.0f} MB")


if __name__ == "__main__":
    main()
