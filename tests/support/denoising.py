"""A tiny T5 with sentinels, and the inverse of span corruption."""

import tokenizers

from radt5_jax.ragged import EOS
from tests.support import tiny


def write_model_with_sentinels(directory):
    """Writes a tiny T5 whose 20 sentinels do not have T5's ids, and returns `directory`."""
    path = str(tiny.write_model(directory) / "tokenizer.json")
    tokenizer = tokenizers.Tokenizer.from_file(path)
    tokenizer.add_special_tokens([f"<extra_id_{index}>" for index in reversed(range(20))])
    tokenizer.save(path)
    return directory


def restore_tokens(source, target, sentinel_ids):
    """Returns `source` with each sentinel replaced by the tokens that follow it in `target`, without EOS."""
    spans = {}
    for token in target[:-1].tolist():
        if token in sentinel_ids:
            span = spans[token] = []
        else:
            span.append(token)
    return [restored for token in source.tolist() if token != EOS for restored in spans.get(token, [token])]
