"""The training loss of a BERT classifier."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from radt5_jax.batching.collate import Batch
from radt5_jax.kernels.cross_entropy import compute_cross_entropy
from radt5_jax.models.bert.network import BertClassifier
from radt5_jax.models.context import ForwardContext

_MASKED_LOGIT = -1e9


def compute_classification_loss(model: BertClassifier, batch: Batch, context: ForwardContext) -> Array:
    """Returns the summed cross-entropy of the examples in `batch`.

    The nth target of a row is the label of its nth example, as an index into the concatenated labels of all heads. The
    softmax covers only the labels of the head that the target belongs to.
    """
    targets = batch["target"]
    logits = model(batch["source"], batch["source_segments"], targets.shape[1], context)
    if model.config.features:
        logits += jnp.matmul(batch["features"], model.features[...], precision="highest")
    label_counts = [len(labels) for _, labels in model.config.heads]
    head_indices = jnp.asarray(np.repeat(np.arange(len(label_counts)), label_counts))  # One per label.
    is_in_target_head = head_indices[targets][..., None] == head_indices
    masked_logits = jnp.where(is_in_target_head, logits, _MASKED_LOGIT)
    return compute_cross_entropy(masked_logits, targets, batch["target_segments"] > 0)
