"""Reads the manual's pages, and the code blocks and commands on them."""

import re
import shlex
from pathlib import Path

from radt5_jax import cli
from radt5_prep import cli as prep_cli

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
DOCS = ROOT / "docs"
FLAX_SCRIPT = ROOT / "examples/finetune_flax.py"
PAGES = [README, ROOT / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))]
APP_BY_PROGRAM = {"radt5": cli.app, "radt5-prep": prep_cli.app}


def read_code_blocks(page, language):
    """Returns the text of each fenced block of `language` on `page`."""
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def read_commands(page, block_index=None, programs=tuple(APP_BY_PROGRAM)):
    """Returns the words of each command of `programs` on `page`, or only in its shell block `block_index`."""
    blocks = read_code_blocks(page, "sh")
    text = "".join(blocks) if block_index is None else blocks[block_index]
    lines = text.replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True) for line in lines if line.partition(" ")[0] in programs]
