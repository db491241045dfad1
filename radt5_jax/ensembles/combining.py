"""Applies the fitted methods of an ensemble to the probabilities of its members."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from etils import epath

from radt5_jax.config.runtime import Runtime
from radt5_jax.config.schema import DecodeConfig
from radt5_jax.ensembles.stacked_bert import LOG_EPSILON, STACKED_BERT, predict_with_stacked_bert
from radt5_jax.ensembles.stacking import DROP_OUT_AVERAGE, EnsembleMethod
from radt5_jax.inference.classification import make_label_predictions
from radt5_jax.tasks import Record, Task


@dataclass(frozen=True)
class FittedEnsemble:
    """The fitted methods of an ensemble. A second-level BERT, if there is one, is stored in `directory`."""

    directory: epath.Path
    task: Task
    methods: Mapping[str, EnsembleMethod]
    runtime: Runtime

    def get_member_indices(self, method_name: str) -> list[int]:
        """Returns the indices of the members whose probabilities the method `method_name` uses."""
        return self.methods[DROP_OUT_AVERAGE if method_name == STACKED_BERT else method_name].member_indices

    def combine_probabilities(
        self, method_name: str, member_probabilities: np.ndarray, records: Sequence[Record]
    ) -> np.ndarray:
        """Returns probabilities [records, labels] from `member_probabilities` [records, members, labels]."""
        if method_name != STACKED_BERT:
            return self.methods[method_name](member_probabilities)
        average = self.methods[DROP_OUT_AVERAGE](member_probabilities)
        return predict_with_stacked_bert(self.directory / STACKED_BERT, self.task, records, average, self.runtime)

    def make_predictions(self, probabilities: np.ndarray, records: Sequence[Record]) -> list[Record]:
        """Returns a prediction record for each of `records`, from `probabilities` [records, labels]."""
        return make_label_predictions(self.task, records, np.log(probabilities + LOG_EPSILON), DecodeConfig())
