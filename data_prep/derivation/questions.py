"""Additional training pairs for question entailment, whose original classes are separable by word overlap alone."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain

import numpy as np

from radt5_jax.data.directory import find_data_files
from radt5_jax.data.records import read_records
from radt5_jax.errors import UserError
from radt5_jax.storage import PathLike
from radt5_jax.tasks import TASKS, Record

# A hypothesis with a higher cosine similarity to the entailed hypothesis is probably entailed too.
_MAX_NEGATIVE_SIMILARITY = 0.7


def build_question_corpora(data_directory: PathLike) -> dict[str, list[Record]]:
    """Returns RQE records by corpus name: `hard`, and `paraphrase` if `data_directory` has that task.

    Only train files without a corpus name are read. Raises UserError if there is no rqe/train file.
    """
    train_records = {
        task: read_records(file.path, TASKS[task])
        for task in ("rqe", "paraphrase")
        for file in find_data_files(data_directory, task)
        if file.split == "train" and not file.name
    }
    if "rqe" not in train_records:
        raise UserError(f"{data_directory} has no rqe/train file")
    corpora = {"hard": list(_mine_hard_negatives(train_records["rqe"]))}
    if "paraphrase" in train_records:
        corpora["paraphrase"] = [_convert_paraphrase_pair(pair) for pair in train_records["paraphrase"]]
    return corpora


def _mine_hard_negatives(pairs: list[Record]) -> Iterator[Record]:
    """Pairs the premise of each positive pair with the most similar hypothesis that it is not known to entail."""
    from radt5_jax.data.similarity import compute_similarities

    positive_pairs = [pair for pair in pairs if pair["label"] == "entailment"]
    if not positive_pairs:
        return
    hypotheses_by_key = {pair["hypothesis"].casefold(): pair["hypothesis"] for pair in pairs}
    candidates = list(hypotheses_by_key.values())
    candidate_indices = {key: index for index, key in enumerate(hypotheses_by_key)}
    entailed_indices: dict[str, list[int]] = defaultdict(list)
    for pair in positive_pairs:
        entailed_indices[pair["premise"]].append(candidate_indices[pair["hypothesis"].casefold()])

    queries = [pair["hypothesis"] for pair in positive_pairs]
    similarity_rows = chain.from_iterable(compute_similarities(queries, candidates, reproducible=True))
    for pair, similarities in zip(positive_pairs, similarity_rows, strict=True):
        similarities[entailed_indices[pair["premise"]]] = 0
        similarities[similarities > _MAX_NEGATIVE_SIMILARITY] = 0
        if similarities.any():
            yield {
                "id": f"{pair['id']}-hard",
                "source_id": pair["id"],
                **{field: pair[field] for field in ("patient", "group", "premise") if field in pair},
                "hypothesis": candidates[np.argmax(similarities)],
                "label": "not_entailment",
            }


def _convert_paraphrase_pair(pair: Record) -> Record:
    record: Record = {"id": f"{pair['id']}-paraphrase"}
    if "patient" in pair:
        record["patient"] = pair["patient"]
    label = "entailment" if pair["label"] == "equivalent" else "not_entailment"
    return record | {"premise": pair["sentence2"], "hypothesis": pair["sentence1"], "label": label}
