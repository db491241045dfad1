"""Runs exports in PyTorch, as their model cards describe, with whichever transformers is importable.

As a script, it takes export directories as arguments, reads a JSON list of prompts from stdin, and prints JSON.
"""

import json
import sys

import torch
import transformers
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, T5Tokenizer


def run_exports(directories, prompts):
    """Returns the `version` of transformers, and under each directory its token ids, texts and first logits."""
    outputs = {"version": transformers.__version__}
    for directory in directories:
        tokenizer = AutoTokenizer.from_pretrained(directory)
        model = AutoModelForSeq2SeqLM.from_pretrained(directory)
        inputs = tokenizer(prompts, padding=True, return_tensors="pt")
        start_ids = torch.zeros((len(prompts), 1), dtype=torch.long)
        outputs[directory] = {
            "ids": tokenizer(prompts).input_ids,
            "t5_tokenizer_ids": T5Tokenizer.from_pretrained(directory)(prompts).input_ids,
            "texts": tokenizer.batch_decode(model.generate(**inputs), skip_special_tokens=True),
            "logits": model(**inputs, decoder_input_ids=start_ids).logits[0, 0].tolist(),
        }
    return outputs


if __name__ == "__main__":
    print(json.dumps(run_exports(sys.argv[1:], json.load(sys.stdin))))
