"""The help output of `radt5-prep`."""

import pytest
from typer.testing import CliRunner

from radt5_prep.cli import app
from radt5_prep.importers.commands import FORMAT_DESCRIPTIONS
from radt5_prep.importers.readers import READERS

COMMANDS = ["", "derive", "download", "backtranslate", "questions", "import", "import table", "import openi"]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_shows_no_type_for_flags(command):
    result = CliRunner().invoke(app, [*command.split(), "--help"], env={"COLUMNS": "200"})
    assert result.exit_code == 0
    assert "Show this message" in result.output
    assert "<bool>" not in result.output


def test_import_subcommands_match_readers():
    assert FORMAT_DESCRIPTIONS.keys() == READERS.keys()
