"""Readers for entailment corpora: HealthVer, MedNLI, the MEDIQA 2019 test set, RadNLI and RQE.

Each reader raises UserError if the archive lacks the publisher's files or a row is invalid.
"""

from collections import Counter
from dataclasses import replace

from radt5_jax.data.records import parse_records
from radt5_jax.errors import UserError
from radt5_jax.tables.cells import normalize_cell
from radt5_jax.tables.reader import Table
from radt5_jax.tasks import TASKS, Record
from radt5_prep.archives import Archive, Member
from radt5_prep.output import ImportResult
from radt5_prep.splits import assign_groups, split_records

NLI = TASKS["nli"]
RQE = TASKS["rqe"]
EMPTY_QUESTION_PLACEHOLDER = "(empty)"  # Keeps RQE's train split at its published size.
_NO_CONSENSUS_LABEL = "-"  # In the SNLI format, marks a pair on which the annotators disagreed.


def read_healthver(archive: Archive) -> ImportResult:
    """Returns the HealthVer pairs in `archive`, grouped by claim. Without a train file, the dev file is split."""
    task = replace(NLI, aliases={"supports": "entailment", "refutes": "contradiction"})
    columns = {"premise": "evidence", "hypothesis": "claim"}
    members = archive.find_split_members(
        train="healthver_train.csv", dev="healthver_dev.csv", test="healthver_test.csv"
    )
    splits = {}
    for split, member in members.items():
        table = member.read_table(["id", *NLI.input_fields, "label"], columns=columns)
        splits[split] = assign_groups(parse_records(table, task), "hypothesis")
    if "train" in splits or "dev" not in splits:
        return ImportResult("nli", splits)
    dev_splits = split_records(splits["dev"], dev_fraction=0.15, test_fraction=0)
    splits["train"] = dev_splits["train"]
    splits["dev"] = dev_splits["dev"]
    note = "healthver_train.csv is missing, so healthver_dev.csv is split by claim into train and dev, 85/15"
    return ImportResult("nli", splits, notes=(note,))


def read_mednli(archive: Archive) -> ImportResult:
    """Returns the MedNLI pairs in `archive`, in their official splits."""
    members = archive.find_split_members(train="mli_train_v1.jsonl", dev="mli_dev_v1.jsonl", test="mli_test_v1.jsonl")
    return _parse_snli_tables({split: _read_snli_table(member) for split, member in members.items()})


def read_radnli(archive: Archive) -> ImportResult:
    """Returns the RadNLI pairs in `archive`, as the corpus `radnli`."""
    members = archive.find_split_members(
        train="radnli_pseudo-train.jsonl", dev="radnli_dev_v1.jsonl", test="radnli_test_v1.jsonl"
    )
    return _parse_snli_tables({f"{split}.radnli": _read_snli_table(member) for split, member in members.items()})


def read_mediqa2019_nli(archive: Archive) -> ImportResult:
    """Returns the MEDIQA 2019 NLI test pairs in `archive`, with the labels of its ground-truth file."""
    table = _read_snli_table(archive.get_member("mednli_bionlp19_shared_task.jsonl"), has_labels=False)
    _join_labels(table, archive.get_member("*ground_truth*.csv"))
    return _parse_snli_tables({"test.mediqa2019": table})


def read_rqe(archive: Archive) -> ImportResult:
    """Returns the RQE question pairs in `archive`. The test file with labels is preferred to the one without."""
    test_pattern = "*testset-wlabels.xml"
    if archive.find_member(test_pattern) is None:
        test_pattern = "*test*.xml"
    members = archive.find_split_members(train="*train*.xml", dev="*validation*.xml", test=test_pattern)
    splits = {split: _read_question_pairs(archive, split, member) for split, member in members.items()}
    empty_count = sum(
        record["hypothesis"] == EMPTY_QUESTION_PLACEHOLDER for records in splits.values() for record in records
    )
    note = f"{empty_count} of the publisher's pairs have no second question; it is set to {EMPTY_QUESTION_PLACEHOLDER}"
    return ImportResult("rqe", splits, notes=(note,) if empty_count else ())


def _read_snli_table(member: Member, *, has_labels: bool = True) -> Table:
    """Reads a file in the SNLI format, dropping unused columns. `pair_id` also matches MedNLI's `pairID`."""
    columns = {"id": "pair_id", "premise": "sentence1", "hypothesis": "sentence2"}
    if has_labels:
        columns["label"] = "gold_label"
    table = member.read_table(list(columns), columns=columns)
    return replace(table, rows=[{field: row.get(field) for field in columns} for row in table.rows])


def _parse_snli_tables(tables: dict[str, Table]) -> ImportResult:
    """Converts `tables`, keyed by file stem, to records grouped by premise. Skips pairs without a consensus label."""
    task = replace(NLI, labels=(*NLI.labels, _NO_CONSENSUS_LABEL))
    splits = {}
    skip_counts: Counter[str] = Counter()
    for stem, table in tables.items():
        records = assign_groups(parse_records(table, task), "premise")
        splits[stem] = [record for record in records if record["label"] != _NO_CONSENSUS_LABEL]
        skip_counts += Counter({"no consensus label": len(records) - len(splits[stem])})
    return ImportResult("nli", splits, skip_counts)


def _join_labels(table: Table, label_member: Member) -> None:
    """Sets each row's `label` in place from `label_member`, a CSV file of ids and labels."""
    labels_by_id: dict[str, str] = {}
    for row in label_member.read_headerless_table({"id": 0, "label": 1}, delimiter=",").rows:
        labels_by_id.setdefault(row["id"], row["label"])  # The official scorer also uses the first row of an id.
    for row_index, row in enumerate(table.rows):
        pair_id = normalize_cell(row["id"])
        if pair_id not in labels_by_id:
            raise UserError(f"{table.format_location(row_index)}: 'id' is not in {label_member.path}")
        row["label"] = labels_by_id[pair_id]


def _read_question_pairs(archive: Archive, split: str, member: Member) -> list[Record]:
    # The `type` attribute is dropped, because it leaks the label.
    rows = [
        {
            "id": pair.get("pid"),
            "premise": pair.findtext("chq"),
            "hypothesis": normalize_cell(pair.findtext("faq")) or EMPTY_QUESTION_PLACEHOLDER,
            "label": pair.get("value"),
        }
        for pair in member.read_xml().iter("pair")
    ]
    table = Table(member.path, ("id", *RQE.input_fields, "label"), rows)
    if split == "test" and not any(row["label"] for row in rows):
        _join_labels(table, archive.get_member("*testset_ground_truth*"))
    return parse_records(table, RQE)
