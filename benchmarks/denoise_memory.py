"""Measures the peak memory of `radt5 train` on one million and on ten million tokens of unlabelled reports.

python -m benchmarks.denoise_memory DIR/summarize/train.jsonl --tokenizer T5_TOKENIZER_JSON

Each run reads, audits and tokenizes its corpus, plans a whole epoch, and is stopped after `--steps` steps.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from random import Random

from benchmarks.inputs import TINY_T5_CONFIG, recombine_reports, write_t5_model
from benchmarks.speed.rounds import RADT5_ARGUMENTS, time_command
from radt5_jax.data.records import read_records
from radt5_jax.storage import write_records
from radt5_jax.tasks import TASKS, Record
from radt5_jax.tokenization.sentencepiece import SentencePieceTokenizer

RECORD_CHUNK_SIZE = 500
HELD_OUT_COUNT = 1000
RECIPE = "{train: {epochs: 1, max_buckets: 1, log_every: 1}, stages: {pretrain: {tasks: [denoise]}}}"


def generate_records(reports: list[Record], token_count: int, tokenizer: SentencePieceTokenizer) -> Iterator[Record]:
    """Yields recombined `reports` as unlabelled records, until they have at least `token_count` tokens."""
    rng = Random(0)
    while token_count > 0:
        records = [
            {"patient": report["patient"], "text": f"Findings: {report['findings']} Impression: {report['impression']}"}
            for report in recombine_reports(reports, RECORD_CHUNK_SIZE, rng, id_prefix=f"{token_count}-")
        ]
        token_count -= int((tokenizer.encode(record["text"] for record in records).lengths - 1).sum())
        yield from records


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="the summarization records whose sentences are recombined")
    parser.add_argument("--tokenizer", type=Path, required=True, help="a tokenizer.json with sentinels, such as T5's")
    parser.add_argument("--tokens", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--steps", type=int, default=3)
    arguments = parser.parse_args()
    reports = read_records(arguments.file, TASKS["summarize"])
    peaks = []
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        write_t5_model(directory / "model", TINY_T5_CONFIG, arguments.tokenizer)
        tokenizer = SentencePieceTokenizer.from_directory(directory / "model")
        (directory / "recipe.yaml").write_text(RECIPE)
        held_out_records = recombine_reports(reports, HELD_OUT_COUNT, Random(1), id_prefix="test")
        write_records(directory / "data/summarize/test.jsonl", held_out_records)
        for token_count in arguments.tokens:
            write_records(directory / "data/denoise/train.jsonl", generate_records(reports, token_count, tokenizer))
            command = [*RADT5_ARGUMENTS, "train", directory / "recipe.yaml", f"model={directory / 'model'}"]
            # A cached program would spare the second run the memory of compilation.
            command += ["--data", directory / "data", "--out", directory / str(token_count), "--compile-cache", "off"]
            result = time_command(command, kill_on_text=f"step {arguments.steps}")
            peaks.append(result.peak_megabytes)
            print(f"{result.output}{token_count:,} tokens: peak {result.peak_megabytes:,.0f} MB", flush=True)
    print(f"ratio of the last peak to the first: {peaks[-1] / peaks[0]:.2f}")


if __name__ == "__main__":
    main()
