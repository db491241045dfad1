"""Encodes and decodes with whichever transformers is importable. Each line of stdin is a JSON [directory, text]."""

import functools
import json
import sys

from transformers import AutoTokenizer

load_tokenizer = functools.cache(AutoTokenizer.from_pretrained)


def encode_and_decode(directory, text):
    """Returns the token ids of `text`, and the text that they decode to."""
    tokenizer = load_tokenizer(str(directory))
    token_ids = tokenizer(text).input_ids
    return [token_ids, tokenizer.decode(token_ids, skip_special_tokens=True).strip()]


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(encode_and_decode(*json.loads(line))), flush=True)
