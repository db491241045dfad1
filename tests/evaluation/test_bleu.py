"""Tests BLEU against sacrebleu."""

import numpy as np
import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st

from radt5_jax.evaluation.bleu import get_bleu_signature, make_bleu_metric

TEXTS = st.lists(st.sampled_from(["No", "no", "effusion.", "1.5-cm", "\n", "é"]), max_size=12).map(" ".join)


@given(st.lists(st.tuples(TEXTS, TEXTS, st.integers(1, 3)), min_size=1, max_size=6))
def test_weighted_sums_give_sacrebleu_of_the_resampled_corpus(rows):
    predictions, references, weights = zip(*rows, strict=True)
    metric = make_bleu_metric(predictions, references)
    expected = sacrebleu.corpus_bleu(
        np.repeat(predictions, weights).tolist(), [np.repeat(references, weights).tolist()]
    )
    assert metric.reducer(np.array([weights]) @ metric.statistics)["bleu"] == pytest.approx([expected.score / 100])


def test_signature_has_the_default_settings():
    assert get_bleu_signature() == f"nrefs:1|case:mixed|eff:no|tok:13a|smooth:exp|version:{sacrebleu.__version__}"
