"""Tests of the text format of the one-pass labelling task."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from radt5_jax.clinical.observations import ONE_PASS_SLOTS, build_labels, format_labels, parse_labels

random_labels = st.tuples(*(st.sampled_from(states) for _, states in ONE_PASS_SLOTS))


@given(random_labels)
def test_one_pass_text_round_trips(labels):
    assert parse_labels(format_labels(labels)) == labels


@pytest.mark.parametrize("replacement", [("heart", "lung"), ("normal positive", "normal uncertain"), (" positive", "")])
def test_malformed_one_pass_text_is_rejected(replacement):
    with pytest.raises(ValueError, match="state"):
        parse_labels(format_labels(build_labels({})).replace(*replacement))


def test_each_one_pass_word_is_one_token():
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download("google-t5/t5-small", "tokenizer.json"))
    words = [word for name, states in ONE_PASS_SLOTS for word in (name, *states)]
    assert tokenizer.encode(" ".join(words), add_special_tokens=False).tokens == [f"▁{word}" for word in words]
