"""Benchmark inputs of any size: records recombined from real sentences, and models with random weights."""

import re
import shutil
from pathlib import Path
from random import Random

import numpy as np

from radt5_jax.artifacts.formats import TOKENIZER_FILE
from radt5_jax.models.t5.config import T5Config
from radt5_jax.tasks import TASKS, Record

TINY_T5_CONFIG = T5Config(d_model=64, d_ff=128, num_heads=2, num_layers=1, num_decoder_layers=1)
T5_BASE_CONFIG = T5Config(d_model=768, d_ff=3072, num_heads=12, num_layers=12, num_decoder_layers=12)
_SENTENCE_COUNT_RANGES = {"findings": (4, 8), "impression": (2, 3)}


def recombine_reports(reports: list[Record], record_count: int, rng: Random, id_prefix: str = "") -> list[Record]:
    """Returns `record_count` records made of random sentences of `reports`, with IDs that begin with `id_prefix`.

    Almost all records are distinct, so caching does not affect a timing.
    """
    sentences = {
        field: [sentence for report in reports for sentence in re.split(r"(?<=[a-z]\.) ", report[field])]
        for field in _SENTENCE_COUNT_RANGES
    }
    records = []
    for index in range(record_count):
        record = {"id": f"{id_prefix}{index}", "patient": f"{id_prefix}{index // 2}"}
        for field, count_range in _SENTENCE_COUNT_RANGES.items():
            record[field] = " ".join(rng.choices(sentences[field], k=rng.randint(*count_range)))
        records.append(record)
    return records


def make_pair_records(reports: list[Record], task: str, rng: Random) -> list[Record]:
    """Returns a premise and hypothesis record for each of `reports`, with a random label of `task`."""
    return [
        {
            "id": report["id"],
            "premise": report["findings"],
            "hypothesis": report["impression"],
            "label": rng.choice(TASKS[task].labels),
        }
        for report in reports
    ]


def write_t5_model(directory: Path, config: T5Config, tokenizer_path: Path | None = None) -> None:
    """Writes a T5 with `config` and random weights to `directory`, with a copy of the file at `tokenizer_path`.

    Without `tokenizer_path`, it trains a tokenizer on the demo corpus, so nothing is downloaded.
    """
    from radt5_jax.models.t5.weights import write_random_t5

    write_random_t5(directory, config)
    if tokenizer_path:
        shutil.copy(tokenizer_path, directory / TOKENIZER_FILE)
    else:
        _write_demo_tokenizer(directory / TOKENIZER_FILE)


def _write_demo_tokenizer(output_path: Path) -> None:
    from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

    from radt5_jax.data.synthetic import generate_demo_corpus

    tokenizer = Tokenizer(models.Unigram())
    tokenizer.normalizer = normalizers.NFKC()
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.decoder = decoders.Metaspace()
    trainer = trainers.UnigramTrainer(show_progress=False, special_tokens=["<pad>", "</s>", "<unk>"], unk_token="<unk>")
    texts = [text for record in generate_demo_corpus()["summarize"]["train"] for text in record.values()]
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.save(str(output_path))


def write_tiny_bert_model(directory: Path, tokenizer_path: Path) -> None:
    """Writes a one-layer NLI BERT with random weights to `directory`, with a copy of the file at `tokenizer_path`."""
    from radt5_jax.models.bert.config import BertConfig
    from radt5_jax.models.bert.network import BertClassifier
    from radt5_jax.models.bert.weights import initialize_param, write_bert
    from radt5_jax.models.params import get_param_shapes

    config = BertConfig(
        hidden_size=64,
        intermediate_size=128,
        num_attention_heads=2,
        num_hidden_layers=1,
        heads=(("nli", TASKS["nli"].labels),),
    )
    params = {}
    for name, abstract_param in get_param_shapes(BertClassifier, config).items():
        offset = 1 if name.endswith("scale") else 0  # LayerNorm scales are centered on 1.
        params[name] = initialize_param(name, abstract_param.shape, 0) + offset
    directory.mkdir()
    write_bert(directory, config, params, np.asarray)
    shutil.copy(tokenizer_path, directory / TOKENIZER_FILE)
