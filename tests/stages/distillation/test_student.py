"""Tests of a student's settings and training corpus."""

import pytest

from radt5_jax import UserError
from radt5_jax.config.loading import load_recipe
from radt5_jax.config.schema import StageConfig
from radt5_jax.data.directory import DataFile
from radt5_jax.data.features import tokenize_corpus
from radt5_jax.inference.loading import open_model
from radt5_jax.stages.distillation.student import TeacherOutputs, add_teacher_outputs
from radt5_jax.tasks import TASKS

RECIPE = """
model: t5
context: {examples: 2, background: true}
decode: {sample: true, candidates: 16, beams: 3}
stages:
  teacher: {tasks: [summarize]}
  student: {tasks: [summarize], distill: {teacher: teacher}}
  tuned: {init: student, tasks: [summarize]}
  reranked: {init: student, decode: {candidates: 3}}
"""


@pytest.fixture
def recipe_path(tmp_path):
    (tmp_path / "recipe.yaml").write_text(RECIPE)
    return str(tmp_path / "recipe.yaml")


def test_student_and_its_descendants_inherit_neither_retrieval_nor_sampling(recipe_path):
    recipe = load_recipe(recipe_path, ["decode.candidates=8"])
    actual = {
        name: (recipe.get_stage_context(name).examples, stage.decode.sample, stage.decode.candidates)
        for name, stage in recipe.stages.items()
        if name != "reranked"
    }
    assert actual == {"teacher": (2, True, 8), "student": (0, False, 1), "tuned": (0, False, 1)}
    assert recipe.get_stage_context("student").background
    assert recipe.stages["student"].decode.beams == 3
    assert load_recipe(recipe_path).stages["reranked"].decode.candidates == 3


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("stages.student.distill.teacher=student", "not an earlier stage"),
        ("stages.student.distill.teacher=tuned", "not an earlier stage"),
        ("stages.teacher.distill.references=false", "requires `teacher`"),
        ("stages.reranked.distill.teacher=teacher", "no task under `tasks`"),
    ],
)
def test_invalid_distill_section_is_rejected(recipe_path, override, message):
    with pytest.raises(UserError, match=message):
        load_recipe(recipe_path, [override])


@pytest.mark.parametrize(("references", "retained"), [(True, "abcd"), (False, "bcd")])
def test_only_usable_outputs_are_added_or_replace_a_reference(tiny_t5, references, retained):
    tokenizer = open_model(str(tiny_t5)).load_tokenizer()
    file = DataFile("summarize", "train", "", "train.jsonl")
    records = [{"id": name, "findings": name, "impression": f"reference {name}"} for name in "abcd"]
    labelled_outputs = [
        {"prediction": "normal"},
        {"prediction": ""},
        {"prediction": "no no", "hit_limit": True},
        {"prediction": None, "error": "too long"},
    ]
    unlabelled_outputs = [
        {"id": "1", "findings": "e", "prediction": "effusion"},
        {"id": "2", "findings": "x " * 3000, "prediction": "effusion"},
        {"id": "3", "findings": "f", "prediction": "x " * 600},
    ]
    corpus, output_count = add_teacher_outputs(
        StageConfig(tasks=["summarize"], distill={"teacher": "t5", "references": references}),
        tokenize_corpus({file: records}, TASKS, tokenizer),
        TeacherOutputs({file: labelled_outputs}, unlabelled_outputs),
    )
    expected = [*((name, f"reference {name}") for name in retained), ("a", "normal"), ("e", "effusion")]
    assert [(record["findings"], record["impression"]) for record in corpus[file].records] == expected
    assert (
        corpus[file].compute_fingerprint()
        == tokenize_corpus({file: corpus[file].records}, TASKS, tokenizer)[file].compute_fingerprint()
    )
    assert output_count == 2
