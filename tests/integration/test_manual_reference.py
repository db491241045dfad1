"""Checks the manual's links, and its lists of commands, options and recipe keys, against the code."""

import argparse
import re

import pytest
import typer
import yaml

import radt5_jax
from radt5_jax.config.loading import list_built_in_recipes, load_recipe
from radt5_jax.config.schema import Recipe, StageConfig
from radt5_jax.config.section import ConfigSection
from radt5_jax.tasks import TASKS
from radt5_launch.tpu import build_parser
from tests.support.manual_pages import APP_BY_PROGRAM, DOCS, FLAX_SCRIPT, PAGES, README, read_code_blocks, read_commands

for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def read_code_spans(page):
    """Returns the inline code on `page`."""
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    return set(re.findall(r"`([^`]+)`", prose))


def collect_typer_options(name, command):
    """Returns the options of `command` and its subcommands by name. A flag is spelled in its non-default form."""
    options = {
        (param.secondary_opts if param.default is True else param.opts)[0]
        for param in command.params
        if param.param_type_name == "option"
    }
    options_by_command = {name: options}
    for subcommand_name, subcommand in getattr(command, "commands", {}).items():
        options_by_command |= collect_typer_options(f"{name} {subcommand_name}", subcommand)
    return options_by_command


def collect_options():
    """Returns the options of every command of the three programs."""
    options_by_command = {}
    for program, app in APP_BY_PROGRAM.items():
        options_by_command |= collect_typer_options(program, typer.main.get_command(app))
    (subparsers,) = [action for action in build_parser()._actions if isinstance(action, argparse._SubParsersAction)]
    for name, parser in subparsers.choices.items():
        options_by_command[f"radt5-launch {name}"] = set(parser._option_string_actions) - {"-h", "--help"}
    return options_by_command


def collect_recipe_keys():
    """Returns the keys of every section of a recipe or stage, as `section.key`."""
    return {
        f"{section_name}.{key}"
        for section_name, field in (Recipe.model_fields | StageConfig.model_fields).items()
        if isinstance(field.default, ConfigSection)
        for key in type(field.default).model_fields
    }


def read_corpus_formats():
    """Returns the formats in the first column of the tables of published corpora."""
    section = (DOCS / "formats.md").read_text().partition("## Published corpora")[2]
    first_cells = re.findall(r"^\| ([^|]+)", section, re.MULTILINE)
    return re.findall(r"`([\w-]+)`", " ".join(first_cells))


def make_anchor(heading):
    """Returns the anchor that GitHub generates for `heading`."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def test_commands_page_lists_exactly_the_commands_and_their_options():
    rows = re.findall(r"^\| `(radt5[a-z -]*?)[A-Z ]*` \|.*\|(.*)\|$", (DOCS / "commands.md").read_text(), re.MULTILINE)
    documented = {name: set(re.findall(r"--[\w-]+", cell)) for name, cell in rows}
    common_import_options = documented.pop("radt5-prep import")
    for import_format in ("table", *read_corpus_formats()):
        name = f"radt5-prep import {import_format}"
        documented[name] = documented.get(name, set()) | common_import_options
    assert documented == {name: options for name, options in collect_options().items() if options}


@for_each_page
def test_commands_use_only_options_that_exist(page):
    options_by_command = collect_options()
    for words in read_commands(page, programs=(*APP_BY_PROGRAM, "radt5-launch")):
        name = max((name for name in options_by_command if name.split() == words[: len(name.split())]), key=len)
        own_arguments = " ".join(words).partition(" -- ")[0]
        assert set(re.findall(r" (--[\w-]+)", own_arguments)) <= options_by_command[name]


def test_every_recipe_key_is_documented():
    pages = [DOCS / f"{name}.md" for name in ("recipes", "adapting", "lora")]
    documented = {span.partition("=")[0] for page in pages for span in read_code_spans(page)}
    section_keys = collect_recipe_keys()
    section_names = {key.partition(".")[0] for key in section_keys}
    other_keys = {"grid", *Recipe.model_fields, *StageConfig.model_fields} - section_names
    assert {*section_keys, *other_keys, *list_built_in_recipes()} - documented == set()


@for_each_page
def test_recipe_keys_exist(page):
    keys = collect_recipe_keys()
    section_names = {key.partition(".")[0] for key in keys}
    mentions = set(re.findall(rf"[` ]((?:{'|'.join(section_names)})\.[a-z_]+)[`=]", page.read_text()))
    assert {mention for mention in mentions if not mention.endswith((".jsonl", ".csv"))} <= keys


def test_every_task_and_python_name_is_documented():
    assert set(TASKS) <= read_code_spans(DOCS / "formats.md")
    assert set(radt5_jax.__all__) <= set(re.findall(r"(\w+)[`(.]", (DOCS / "python.md").read_text()))


@for_each_page
def test_yaml_examples_load_as_recipes(page, tmp_path):
    required_settings = {"model": "any", "stages": {"only": {"tasks": ["summarize"]}}}
    recipe_path = tmp_path / "recipe.yaml"
    for block in read_code_blocks(page, "yaml"):
        recipe_path.write_text(yaml.safe_dump(required_settings | yaml.safe_load(block), sort_keys=False))
        assert load_recipe(str(recipe_path)).used_tasks


@for_each_page
def test_relative_links_resolve(page):
    for relative_path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / relative_path if relative_path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in map(make_anchor, headings)


def test_python_page_shows_the_current_flax_script():
    assert FLAX_SCRIPT.read_text() in read_code_blocks(DOCS / "python.md", "python")


def test_readme_links_to_every_page():
    assert set(re.findall(r"\]\(docs/([\w-]+\.md)", README.read_text())) == {page.name for page in DOCS.glob("*.md")}
