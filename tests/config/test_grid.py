"""Tests of expanding a recipe's grid."""

import pytest

from radt5_jax import UserError
from radt5_jax.config.loading import load_grid, load_recipe


def test_uu_tails_grid_has_24_distinct_members():
    combinations = set()
    for overrides in load_grid("uu_tails").values():
        recipe = load_recipe("uu_tails", overrides)
        stage = recipe.stages["nli"]
        combinations.add((recipe.model, stage.train.learning_rate, stage.truncate.source, stage.train.batch_size))
    assert len(combinations) == 24
    assert ("emilyalsentzer/Bio_ClinicalBERT", 2e-5, 64, 16) in combinations


def test_overrides_fix_replace_and_add_grid_axes():
    members = load_grid("uu_tails", ["model=a/b", "train.batch_size=4", "grid.seed=[1,2]", "grid.truncate.source=[32]"])
    assert len(members) == 6
    assert "learning_rate-2e-05_source-32_seed-2" in members


@pytest.mark.parametrize(
    ("override", "message"),
    [("grid.seed=3", "a list"), ("grid=3", "a list"), ("grid.seed=[1,1]", "repeats"), ("grid.sed=[1]", "did you mean")],
)
def test_invalid_grid_is_rejected(override, message):
    with pytest.raises(UserError, match=message):
        load_recipe("summarize", [override])
