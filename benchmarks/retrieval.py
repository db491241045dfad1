"""Measures how retrieval scales with the number of reports, and its recall against exact search.

python -m benchmarks.retrieval DIR/summarize/train.jsonl [--sizes 20000 200000]
"""

import argparse
import time
from random import Random
from statistics import fmean

from benchmarks.inputs import recombine_reports
from radt5_jax.config.schema import ContextConfig, build_tasks
from radt5_jax.data.records import read_records
from radt5_jax.data.retrieval import NEIGHBOR_COUNT, RetrievalIndex
from radt5_jax.data.similarity import ApproximateSearch, ExactSearch
from radt5_jax.tasks import Record

QUERY_COUNT = 500
TASK = build_tasks({}, ContextConfig(examples=2))["summarize"]


def time_retrieval(records: list[Record]) -> float:
    """Returns the CPU seconds in which all of `records` are indexed and get their examples, as in training."""
    start_time = time.process_time()
    RetrievalIndex.from_records(TASK, records).add_retrieved_examples(records, training=True)
    return time.process_time() - start_time


def describe_recall(corpus: list[str], queries: list[str]) -> str:
    """Compares approximate with exact search. A neighbor is correct if it is as near as the last exact neighbor."""
    counts = [NEIGHBOR_COUNT] * len(queries)
    exact = [neighbors.cosines for neighbors in ExactSearch(corpus).find_neighbors(queries, counts)]
    approximate = [neighbors.cosines for neighbors in ApproximateSearch(corpus).find_neighbors(queries, counts)]
    pairs = list(zip(approximate, exact, strict=True))
    recall = fmean(sum(cosine >= expected[-1] for cosine in actual) / len(expected) for actual, expected in pairs)
    nearest_recall = fmean(actual[0] >= expected[0] for actual, expected in pairs)
    cosine_ratio = fmean(sum(actual) / sum(expected) for actual, expected in pairs)
    return f"recall@{NEIGHBOR_COUNT} {recall:.3f}, recall@1 {nearest_recall:.3f}, {cosine_ratio:.3f} of the mean cosine"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="the summarization records whose sentences are recombined")
    parser.add_argument("--sizes", type=int, nargs="+", default=[20_000, 200_000])
    arguments = parser.parse_args()
    reports = read_records(arguments.file, TASK)
    rng = Random(0)
    for size in arguments.sizes:
        records = recombine_reports(reports, size, rng)
        print(f"{size:,} reports: {time_retrieval(records):.1f} CPU seconds", flush=True)
    queries = [record["findings"] for record in recombine_reports(reports, QUERY_COUNT, rng)]
    corpus = [record["findings"] for record in records]
    print(f"{len(corpus):,} recombined reports: {describe_recall(corpus, queries)}")
    findings = [report["findings"] for report in reports]
    corpus += findings[QUERY_COUNT:]
    print(f"real reports among them: {describe_recall(corpus, findings[:QUERY_COUNT])}")


if __name__ == "__main__":
    main()
