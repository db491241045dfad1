"""Readers for similarity and paraphrase corpora: STS-B, ClinicalSTS, BIOSSES, MQP and MRPC.

Each reader raises UserError if the archive lacks the publisher's files or a row is invalid.
"""

from dataclasses import replace
from statistics import fmean

from radt5_jax.data.records import parse_records
from radt5_jax.errors import UserError
from radt5_jax.tables.cells import CellError, parse_number
from radt5_jax.tasks import TASKS, Record
from radt5_prep.archives import Archive
from radt5_prep.output import ImportResult
from radt5_prep.splits import assign_groups, split_records

STS = TASKS["sts"]
PARAPHRASE = TASKS["paraphrase"]


def read_stsb(archive: Archive) -> ImportResult:
    """Returns the STS benchmark pairs in `archive`, in their official splits."""
    members = archive.find_split_members(train="sts-train.csv", dev="sts-dev.csv", test="sts-test.csv")
    column_indices = {"sentence1": 5, "sentence2": 6, "score": 4, "genre": 0}
    splits = {}
    for split, member in members.items():
        splits[split] = parse_records(member.read_headerless_table(column_indices), STS)
    return ImportResult("sts", splits)


def read_clinicalsts(archive: Archive) -> ImportResult:
    """Returns the ClinicalSTS pairs in `archive`. Test scores come from a separate file, joined by row index."""
    members = archive.find_split_members(train="clinicalsts*train.txt", test="clinicalsts*test.txt")
    splits: dict[str, list[Record]] = {}
    if "train" in members:
        table = members["train"].read_headerless_table({"sentence1": 0, "sentence2": 1, "score": 2})
        records = assign_groups(parse_records(table, STS), "sentence1", "sentence2")
        splits = split_records(records, dev_fraction=0.1, test_fraction=0)
        del splits["test"]
    if "test" in members:
        pairs = members["test"].read_headerless_table({"sentence1": 0, "sentence2": 1})
        scores = archive.get_member("clinicalsts*test.gs.sim.txt").read_headerless_table({"score": 0})
        if len(scores.rows) != len(pairs.rows):
            raise UserError(f"{scores.path}: has {len(scores.rows)} scores for {len(pairs.rows)} pairs")
        parse_records(scores, STS, require_inputs=False)  # Before the join, so that an error names the score file.
        rows = [pair | score for pair, score in zip(pairs.rows, scores.rows, strict=True)]
        splits["test"] = parse_records(replace(pairs, rows=rows), STS)
    return ImportResult("sts", splits, notes=("ClinicalSTS has no dev split; dev is 10% of train",))


def read_biosses(archive: Archive) -> ImportResult:
    """Returns the BIOSSES pairs in `archive` as a test corpus, with the annotators' mean score scaled to 0-5."""
    score_columns = [f"annotator_{letter}" for letter in "abcde"]
    member = archive.get_member("*.tsv")
    table = member.read_table(["id", *STS.input_fields, *score_columns], columns={"id": "sentence_id"})
    for row_index, row in enumerate(table.rows):
        try:
            scores = [parse_number(row.pop(column), low=0, high=4) for column in score_columns]
        except CellError as error:
            raise UserError(f"{table.format_location(row_index)}: an annotator's score {error}") from None
        row["score"] = round(fmean(scores) * 5 / 4, 6)
    note = "the score is the five annotators' mean, scaled from 0-4 to 0-5; Pearson's r is unchanged"
    return ImportResult("sts", {"test.biosses": parse_records(table, STS)}, notes=(note,))


def read_mqp(archive: Archive) -> ImportResult:
    """Returns the medical question pairs in `archive`, split by first question."""
    column_indices = {"sentence1": 1, "sentence2": 2, "label": 3}
    table = archive.get_member("*.csv").read_headerless_table(column_indices, delimiter=",")
    records = assign_groups(parse_records(table, PARAPHRASE), "sentence1")
    splits = split_records(records, dev_fraction=0.1, test_fraction=0.1)
    note = "MQP has no official split; the split is by first question, 80/10/10"
    return ImportResult("paraphrase", splits, notes=(note,))


def read_mrpc(archive: Archive) -> ImportResult:
    """Returns the MRPC pairs in `archive`, with a dev split taken from train."""
    members = archive.find_split_members(train="msr_paraphrase_train.txt", test="msr_paraphrase_test.txt")
    splits = {}
    for split, member in members.items():
        table = member.read_headerless_table({"label": 0, "id": 1, "second_id": 2, "sentence1": 3, "sentence2": 4})
        has_header = bool(table.rows) and table.rows[0]["label"].lower() == "quality"
        if has_header:
            table = replace(table, rows=table.rows[1:], line_numbers=table.line_numbers[1:])
        for row in table.rows:
            row["id"] += "-" + row.pop("second_id")
        splits[split] = parse_records(table, PARAPHRASE)
    if "train" in splits:
        train_splits = split_records(splits["train"], dev_fraction=0.1, test_fraction=0)
        splits["train"] = train_splits["train"]
        splits["dev"] = train_splits["dev"]
    return ImportResult("paraphrase", splits, notes=("dev is 10% of train, and is not GLUE's dev split",))
