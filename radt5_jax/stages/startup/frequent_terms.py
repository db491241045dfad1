"""Finds the terms that so many patients have that they identify none of them."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from radt5_jax.clinical.identifiers import replace_identifiers
from radt5_jax.data.leakage import get_patient_id
from radt5_jax.tasks import Record, Task

MIN_PATIENT_COUNT = 10


class _OwnerCounter:
    """Collects in `frequent_terms` the terms that MIN_PATIENT_COUNT distinct owners have."""

    def __init__(self) -> None:
        self.frequent_terms: set[str] = set()
        self._owners_by_term: defaultdict[str, set[object]] = defaultdict(set)

    def add_terms(self, terms: set[str], owner: object) -> None:
        for term in terms - self.frequent_terms:
            self._owners_by_term[term].add(owner)
            if len(self._owners_by_term[term]) == MIN_PATIENT_COUNT:
                self.frequent_terms.add(term)
                del self._owners_by_term[term]


def find_frequent_terms(
    files: Iterable[tuple[Task, Iterable[Record]]], find_terms: Callable[[str], set[str]]
) -> set[str]:
    """Returns the terms that MIN_PATIENT_COUNT patients have in `files`, each of which is iterated once.

    A file without any patient id is counted by reports, and apart from the others, which may hold the same reports.
    In a file with patient ids, a record without one is not counted, since it could be any patient's.
    """
    patient_counter = _OwnerCounter()
    frequent_terms: set[str] = set()
    for task, records in files:
        report_counter = _OwnerCounter()
        has_patients = False
        for record in records:
            terms = find_terms(_get_counted_text(task, record))
            if patient_id := get_patient_id(record):
                has_patients = True
                patient_counter.add_terms(terms, patient_id)
            else:
                report_key = record.get("source_id") or record.get("group") or hash(_get_report_text(task, record))
                report_counter.add_terms(terms, report_key)
        if not has_patients:
            frequent_terms |= report_counter.frequent_terms
    return frequent_terms | patient_counter.frequent_terms


def _get_counted_text(task: Task, record: Record) -> str:
    """Returns the texts of `record` without identifiers, since one radiologist signs for many patients."""
    if record.get("source_id"):  # A derived pair's hypothesis may come from another patient's report.
        return replace_identifiers(_get_report_text(task, record))
    names = [*task.input_fields, task.target, *(["background"] if task.background else [])]
    return "\n".join(replace_identifiers(str(record.get(name, ""))) for name in dict.fromkeys(names))


def _get_report_text(task: Task, record: Record) -> str:
    """Returns the input that the records of one report share: the premise, or else the longest."""
    return record["premise"] if "premise" in task.input_fields else max(task.get_texts(record), key=len)
