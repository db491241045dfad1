"""The CheXbert labeller. Its weights are not public, so the tests use a random PyTorch model of its architecture."""

import os

import jax
import pytest
import torch
from transformers import BertConfig, BertModel, BertTokenizer

from radt5_jax import UserError
from radt5_jax.batching.collate import pack_features
from radt5_jax.data.synthetic import generate_demo_corpus
from radt5_jax.inference.labellers import load_labeller
from radt5_jax.models.bert.weights import read_chexbert
from radt5_jax.models.context import ForwardContext
from radt5_jax.ragged import RaggedArray
from tests.support import parity

MAX_LENGTH = 512
STATE_BY_CLASS = ("blank", "positive", "negative", "uncertain")
FINDINGS = [record["findings"] for record in generate_demo_corpus(70, 1, 1)["summarize"]["train"]]
# The last three are longer than MAX_LENGTH, accented and irregularly spaced, and a duplicate.
TEXTS = [*FINDINGS, " ".join(FINDINGS), "Édème.\nNO  Effusion", FINDINGS[0]]


class TorchCheXbert(torch.nn.Module):
    """CheXbert's architecture: BERT with 13 four-class heads and one two-class head."""

    def __init__(self, bert):
        super().__init__()
        self.bert = bert
        class_counts = [4] * 13 + [2]
        self.linear_heads = torch.nn.ModuleList(torch.nn.Linear(bert.config.hidden_size, size) for size in class_counts)

    def save_checkpoint(self, path):
        """Saves in the published checkpoint's format: a DataParallel state dict in torch's legacy serialization."""
        state_dict = {f"module.{name}": tensor for name, tensor in self.state_dict().items()}
        torch.save({"epoch": 1, "model_state_dict": state_dict}, path, _use_new_zipfile_serialization=False)
        return path

    @torch.no_grad()
    def compute_logits(self, token_ids):
        cls_state = self.eval().bert(torch.tensor([token_ids])).last_hidden_state[0, 0]
        return [head(cls_state) for head in self.linear_heads]

    def label_texts(self, tokenizer, texts):
        labels = []
        for token_ids in tokenizer(texts).input_ids:
            if len(token_ids) > MAX_LENGTH:
                token_ids = [*token_ids[: MAX_LENGTH - 1], token_ids[-1]]
            labels.append(tuple(STATE_BY_CLASS[logits.argmax()] for logits in self.compute_logits(token_ids)))
        return labels


@pytest.fixture(scope="module")
def vocabulary():
    words = sorted(set(" ".join(FINDINGS).lower().replace(".", " ").split()))
    return ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", "ede", "##me", *words]


@pytest.fixture(scope="module")
def torch_model(vocabulary):
    torch.manual_seed(0)
    config = BertConfig(
        vocab_size=len(vocabulary), hidden_size=128, num_attention_heads=2, num_hidden_layers=2, intermediate_size=96
    )
    model = TorchCheXbert(BertModel(config))
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)  # Otherwise every bias is 0 and every scale is 1.
    return model


@pytest.fixture(scope="module")
def checkpoint_path(tmp_path_factory, vocabulary, torch_model):
    directory = tmp_path_factory.mktemp("chexbert")
    (directory / "vocab.txt").write_text("\n".join(vocabulary) + "\n")
    return torch_model.save_checkpoint(directory / "chexbert.pth")


def test_packed_logits_match_pytorch(torch_model, checkpoint_path):
    model = jax.device_put(read_chexbert(checkpoint_path))
    sequences = parity.create_random_sequences([9, 30, 4], vocab_size=50)
    rows = RaggedArray.from_iterable([[0, 1, 2]])
    tokens, segments = pack_features(sequences, rows, row_count=1, sequence_length=48)
    actual = model(tokens, segments, len(sequences), ForwardContext())
    for index in range(len(sequences)):
        expected = torch.cat(torch_model.compute_logits(sequences[index].tolist()))
        assert parity.compute_relative_error(actual[0, index], expected) < 1e-5


def test_labels_match_pytorch(torch_model, checkpoint_path):
    labeller = load_labeller(f"chexbert:{checkpoint_path}")
    expected = torch_model.label_texts(BertTokenizer.from_pretrained(checkpoint_path.parent), TEXTS)
    assert len(set(expected)) > 5
    assert labeller.label(TEXTS) == expected
    assert labeller.name == "CheXbert"
    assert labeller.label([]) == []


@pytest.mark.slow
def test_labels_match_pytorch_with_bert_base_uncased(tmp_path):
    torch.manual_seed(0)
    hub_name = "google-bert/bert-base-uncased"
    model = TorchCheXbert(BertModel.from_pretrained(hub_name))
    path = model.save_checkpoint(tmp_path / "chexbert.pth")
    texts = TEXTS[-12:]
    expected = model.label_texts(BertTokenizer.from_pretrained(hub_name), texts)
    assert load_labeller(f"chexbert:{path}").label(texts) == expected


def test_pickled_code_is_not_executed(tmp_path):
    marker_directory = tmp_path / "marker"

    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(marker_directory),)

    torch.save({"model_state_dict": DirectoryCreator()}, tmp_path / "code.pth")
    with pytest.raises(UserError, match="holds code"):
        load_labeller(f"chexbert:{tmp_path / 'code.pth'}")
    assert not marker_directory.exists()


def test_checkpoint_of_a_different_architecture_is_rejected(torch_model, tmp_path):
    torch.save({"model_state_dict": torch_model.bert.state_dict()}, tmp_path / "bert.pth")
    with pytest.raises(UserError, match=r"has no bert\.embeddings"):
        load_labeller(f"chexbert:{tmp_path / 'bert.pth'}")
