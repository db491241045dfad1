"""Tiny models with their own tokenizers, and a tiny corpus. Nothing is downloaded.

`python -m tests.support.tiny DIRECTORY` writes a T5 and the corpus.
"""

import functools
import io
import json
import re
import sys
from pathlib import Path

import numpy as np
import sentencepiece
import tokenizers
from sentencepiece import sentencepiece_model_pb2
from tokenizers import pre_tokenizers

from radt5_jax.clinical.observations import ONE_PASS_SLOTS, STATES
from radt5_jax.data.synthetic import generate_demo_corpus
from radt5_jax.models.t5.config import T5Config
from radt5_jax.models.t5.network import create_random_params
from radt5_jax.models.t5.weights import write_t5
from radt5_jax.storage import write_records
from radt5_jax.tasks import TASKS

# num_heads * d_kv differs from d_model, so a transposed attention kernel has the wrong shape.
SIZES = {"vocab_size": 512, "d_model": 32, "d_kv": 6, "d_ff": 48, "num_heads": 4}
T5_CONFIG = T5Config(**SIZES, num_layers=1, num_decoder_layers=1)
FLAN_CONFIG = T5Config(
    **SIZES, num_layers=2, num_decoder_layers=2, feed_forward_proj="gated-gelu", tied_head=False, scaled_output=False
)


def write_model(directory, config=T5_CONFIG, seed=0):
    """Writes a T5 with random weights and a tokenizer to `directory`, and returns `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    params = create_random_params(config, seed)
    if "head" in params:
        params["head"] *= 3  # Otherwise the output distribution is almost uniform.
    write_t5(directory, config, params)
    (directory / "tokenizer.json").write_text(_train_tokenizer())
    return directory


def write_bert(directory, *, cased=False, legacy=False, seed=0):
    """Writes a BERT masked language model with random weights to `directory`, and returns `directory`.

    With `legacy` it has the layout of 2019: the pickle format from before PyTorch 1.6, norms named gamma and beta, no
    `model_type`, and `vocab.txt` as the only tokenizer file.
    """
    import torch
    from transformers import BertConfig, BertForMaskedLM, BertTokenizer

    directory.mkdir(parents=True, exist_ok=True)
    corpus = generate_demo_corpus(200, 1, 1)
    text = " ".join(str(record) for splits in corpus.values() for record in splits["train"])
    words = sorted(set(re.findall(r"[A-Za-z]+|\S", text if cased else text.lower())))
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "##s", *words]
    (directory / "vocab.txt").write_text("\n".join(vocabulary) + "\n")

    config_json = {
        "vocab_size": len(vocabulary),
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_attention_heads": 4,
        "num_hidden_layers": 2,
        "max_position_embeddings": 96,
        "type_vocab_size": 2,
    }
    torch.manual_seed(seed)
    model = BertForMaskedLM(BertConfig(**config_json))
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)  # Otherwise every bias is 0 and every scale is 1.
    if legacy:
        state_dict = {
            key.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor
            for key, tensor in model.state_dict().items()
        }
        torch.save(state_dict, directory / "pytorch_model.bin", _use_new_zipfile_serialization=False)
        (directory / "config.json").write_text(json.dumps(config_json))
    else:
        model.save_pretrained(directory)
        BertTokenizer.from_pretrained(directory, do_lower_case=not cased).save_pretrained(directory)
    return directory


def write_word_vectors(path, embedding_size=12):
    """Writes a random vector for each word of the demo corpus to `path`, in GloVe's text format, and returns `path`."""
    words = sorted(set(re.findall(r"[a-z]+", str(generate_demo_corpus(200, 1, 1)).lower())))
    vectors = np.random.default_rng(0).normal(size=(len(words), embedding_size)).round(4)
    lines = [f"{word} {' '.join(map(str, vector))}\n" for word, vector in zip(words, vectors, strict=True)]
    path.write_text("".join(lines))
    return path


def write_corpus(directory, train=48, dev=6, test=7):
    """Writes the demo corpus, with the given number of records per split, to `directory`, and returns `directory`."""
    for task, splits in generate_demo_corpus(train, dev, test).items():
        for split, records in splits.items():
            write_records(directory / task / f"{split}.jsonl", records)
    return directory


def read_jsonl(path):
    """Returns the objects in the JSONL file at `path`."""
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


@functools.cache
def _train_tokenizer():
    """Returns the JSON of a unigram tokenizer for the demo corpus. Like T5's, it lacks characters such as `<`."""
    texts = []
    for task_name, splits in generate_demo_corpus(200, 1, 1).items():
        task = TASKS[task_name]
        texts += [f"{task.format_source(record)} {task.format_target(record)}" for record in splits["train"]]
    alphabet = "".join(chr(code) for code in range(33, 127) if chr(code) not in "<{}~^\\`")
    serialized_model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*(text.replace("<", "") for text in texts), alphabet]),
        model_writer=serialized_model,
        vocab_size=400,
        hard_vocab_limit=False,
        character_coverage=1.0,
        normalization_rule_name="identity",
        pad_id=0,
        eos_id=1,
        unk_id=2,
        bos_id=-1,
        num_threads=1,
        minloglevel=2,
    )
    model = sentencepiece_model_pb2.ModelProto.FromString(serialized_model.getvalue())
    whole_word_scores = {f"▁{word}": -1.0 for word in (*STATES, *(name for name, _ in ONE_PASS_SLOTS))}
    piece_scores = {piece.piece: piece.score for piece in model.pieces} | whole_word_scores

    tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram(list(piece_scores.items()), unk_id=2))
    tokenizer.add_special_tokens(["<pad>", "</s>", "<unk>"])
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
    tokenizer.decoder = tokenizers.decoders.Metaspace()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    return tokenizer.to_str()


if __name__ == "__main__":
    write_model(Path(sys.argv[1]) / "model")
    write_corpus(Path(sys.argv[1]) / "data")
