"""The loss function of a model on a mesh."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
from jax import Array

from radt5_jax.batching.collate import Batch
from radt5_jax.config.lora import LoraConfig
from radt5_jax.config.schema import TrainConfig
from radt5_jax.distributed.sharding import Partitioner
from radt5_jax.models.context import ForwardContext
from radt5_jax.models.families import ModelConfig, create_abstract_params, get_family
from radt5_jax.models.lora import attach_factors, create_abstract_factors, list_frozen_names
from radt5_jax.models.params import Params
from radt5_jax.objectives.classification import compute_classification_loss
from radt5_jax.objectives.seq2seq import compute_seq2seq_loss

_EMBEDDING_NAMES = ("embedding", "words")


@dataclass(frozen=True)
class ModelObjective:
    """A callable from (params, batch) to a summed loss. It is hashable, so the train step is compiled per value."""

    config: ModelConfig
    partitioner: Partitioner
    context: ForwardContext = field(default_factory=ForwardContext)
    risk_weight: float = 0.0  # The weight of the minimum-risk term. If nonzero, batches hold candidates and `costs`.
    lora: LoraConfig = field(default_factory=LoraConfig)

    @classmethod
    def from_config(
        cls,
        config: ModelConfig,
        partitioner: Partitioner,
        context: ForwardContext,
        train: TrainConfig,
        risk_weight: float = 0.0,
    ) -> Self:
        """Returns the objective that applies `train`'s dropout and rematerialization to the inference `context`."""
        train_context = replace(context, dropout_rate=train.dropout, remat=train.remat)
        return cls(config, partitioner, train_context, risk_weight)

    @property
    def frozen_names(self) -> frozenset[str]:
        """The names of the parameters that training does not update."""
        return frozenset(list_frozen_names(create_abstract_params(self.config, self.partitioner), self.lora))

    def create_abstract_params(self) -> Mapping[str, jax.ShapeDtypeStruct]:
        """Returns each parameter's shape and sharding. Raises UserError if the mesh does not divide the model."""
        params = create_abstract_params(self.config, self.partitioner)
        return params | create_abstract_factors(params, self.lora)

    def __call__(self, params: Params, batch: Batch) -> Array:
        """Returns the loss of `params`, summed over the micro-batch `batch`."""
        family = get_family(self.config)
        params = attach_factors(self._gather_embeddings(params), self.lora)
        model: Any = family.network_class.from_params(self.config, params)
        context = replace(self.context, row_keys=batch["dropout_keys"])
        if family.is_generative:
            return compute_seq2seq_loss(model, batch, context, self.partitioner, self.risk_weight)
        return compute_classification_loss(model, batch, context)

    def _gather_embeddings(self, params: Params) -> Params:
        """Returns `params` with embeddings gathered along the FSDP axis, so that lookups exchange no activations."""
        tables = {}
        for name, param in self.create_abstract_params().items():
            if name.rpartition("/")[2] in _EMBEDDING_NAMES:
                axes = [None if axis == "fsdp" else axis for axis in param.sharding.spec]
                tables[name] = jax.lax.with_sharding_constraint(params[name], self.partitioner.make_sharding(*axes))
        return params | tables
