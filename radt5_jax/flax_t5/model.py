"""`FlaxT5ForConditionalGeneration`. Shapes: B rows, S source tokens, T target tokens, D model size."""

import weakref
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.typing import DTypeLike
from numpy.typing import ArrayLike

from radt5_jax.artifacts.runs import Run
from radt5_jax.config.schema import ComputeConfig, MeshConfig, validate_config
from radt5_jax.decoding.decoder import DecodingModel
from radt5_jax.distributed.sharding import Partitioner
from radt5_jax.errors import UserError
from radt5_jax.flax_t5.config import FlaxT5Config
from radt5_jax.flax_t5.forward import parse_mask, parse_token_ids, run_decoder, run_encoder
from radt5_jax.flax_t5.generation import generate_token_ids, parse_generate_options
from radt5_jax.flax_t5.outputs import Seq2SeqOutput
from radt5_jax.flax_t5.params import NestedParams, flatten_params, nest_params
from radt5_jax.inference.loading import open_model
from radt5_jax.inference.model_files import VOCABULARY_FILES, ModelFiles
from radt5_jax.models.context import ForwardContext
from radt5_jax.models.families import T5_FAMILY
from radt5_jax.models.hub import read_config_json
from radt5_jax.models.params import Params
from radt5_jax.models.t5.network import T5
from radt5_jax.models.t5.weights import write_t5
from radt5_jax.storage import PathLike, is_remote
from radt5_jax.tokenization.sentencepiece import SentencePieceTokenizer

_UNSUPPORTED_FEATURES = ("output_attentions", "past_key_values", "push_to_hub")

# Each model's network values, and the dictionary that `params` returned for them. It is not an attribute of the model,
# because NNX would treat the dictionary as more state.
_NESTED_PARAMS_CACHE: weakref.WeakKeyDictionary[nnx.Module, tuple[Params, dict[str, Any]]] = weakref.WeakKeyDictionary()


class FlaxT5ForConditionalGeneration(nnx.Module):
    """T5 1.0, T5 1.1, Flan-T5 or mT5, as an NNX module with the interface of transformers 4's Flax class.

    Its methods can be traced by `jax.jit` and `jax.grad`. They raise UserError for an argument that they cannot honor,
    and share these:

    - `params`: replaces `self.params` for the call.
    - `train`: enables dropout at `config.dropout_rate`, with the key `dropout_rng`.
    - `output_hidden_states`: also returns the input of each layer and the output of the final norm.
    - `return_dict`: if False, the result is a tuple.
    """

    def __init__(self, network: T5, dtype: str, serialized_tokenizer: str | None) -> None:
        self.network = network
        self.config: FlaxT5Config = network.config
        self.dtype = jnp.dtype(dtype)
        self._serialized_tokenizer = serialized_tokenizer

    @classmethod
    def from_pretrained(
        cls,
        model: PathLike,
        dtype: DTypeLike = jnp.float32,
        *,
        revision: str | None = None,
        from_pt: bool = False,
        dropout_rate: float | None = None,
    ) -> Self:
        """Loads `model`: a hub name at `revision`, a Hugging Face directory, an adapter, `RUN/STAGE` or `RUN`.

        `dtype` is that of the computation, float32 or bfloat16; the params are float32. PyTorch weights load with
        either value of `from_pt`. `dropout_rate` defaults to the checkpoint's. Raises UserError if `model` cannot be
        opened or is not a T5.
        """
        compute_config = validate_config(ComputeConfig, {"dtype": jnp.dtype(dtype).name}, "from_pretrained")
        source = open_model(str(model), revision=revision)
        if source.family is not T5_FAMILY:
            raise UserError(f"{source.name} is a BERT, not a T5")
        if isinstance(source.location, Run):
            stored_dropout_rate = source.location.recipe.train.dropout
            has_tokenizer = True
        else:
            files = ModelFiles.from_name(str(source.location))
            config_json = read_config_json(files.config_directory)
            stored_dropout_rate = config_json.get("dropout_rate", FlaxT5Config.dropout_rate)
            has_tokenizer = files.find_files_with(*VOCABULARY_FILES) is not None
        dropout_rate = stored_dropout_rate if dropout_rate is None else dropout_rate
        if not 0 <= dropout_rate < 1:
            raise UserError(f"dropout_rate must be at least 0 and less than 1, got {dropout_rate}")

        params = source.load_params(_create_single_device_partitioner())
        for name, param in params.items():  # Uncommitted arrays, so that the caller's `jit` can use any devices.
            params[name] = jnp.asarray(np.asarray(param))
        network = T5.from_params(FlaxT5Config(**asdict(source.config), dropout_rate=dropout_rate), params)
        return cls(network, compute_config.dtype, source.load_tokenizer().serialized if has_tokenizer else None)

    @property
    def params(self) -> dict[str, Any]:
        """The params in transformers' nested layout. Assigning to it, or to an entry of it, changes the model."""
        values = self.network.params
        cached_values, nested_params = _NESTED_PARAMS_CACHE.get(self, ({}, {}))
        if any(value is not cached_values.get(name) for name, value in values.items()):
            with jax.ensure_compile_time_eval():  # Otherwise the cache would hold a tracer after a call under `jit`.
                nested_params = nest_params(values, self.config)
            _NESTED_PARAMS_CACHE[self] = (values, nested_params)
        return nested_params

    @params.setter
    def params(self, params: NestedParams) -> None:
        self.network = T5.from_params(self.config, flatten_params(params, self.config))
        _NESTED_PARAMS_CACHE.pop(self, None)

    def __call__(
        self,
        input_ids: ArrayLike,
        attention_mask: ArrayLike | None = None,
        decoder_input_ids: ArrayLike | None = None,
        decoder_attention_mask: ArrayLike | None = None,
        *,
        return_dict: bool | None = None,
        **options: Any,
    ) -> Any:
        """Returns a `Seq2SeqOutput` for input_ids[B, S] and decoder_input_ids[B, T], which begin with the start token.

        A mask is 0 at padding. `options` are the other keyword arguments of `encode`.
        """
        if decoder_input_ids is None:
            raise UserError(
                "decoder_input_ids is required: the start token 0, followed by the target without its last token"
            )
        encoded = self.encode(input_ids, attention_mask, **options)
        decoded = self.decode(decoder_input_ids, encoded, attention_mask, decoder_attention_mask, **options)
        output = Seq2SeqOutput(decoded.logits, decoded.hidden_states, encoded.last_hidden_state, encoded.hidden_states)
        return output.to_tuple() if return_dict is False else output

    def encode(
        self,
        input_ids: ArrayLike,
        attention_mask: ArrayLike | None = None,
        *,
        output_hidden_states: bool | None = None,
        return_dict: bool | None = None,
        train: bool = False,
        params: NestedParams | None = None,
        dropout_rng: Array | None = None,
        **unsupported_options: Any,
    ) -> Any:
        """Returns an `EncoderOutput` for input_ids[B, S]."""
        _validate_unset(unsupported_options)
        tokens = parse_token_ids("input_ids", input_ids, self.config.vocab_size)
        output = run_encoder(
            self.config,
            params=self.params if params is None else params,
            tokens=tokens,
            mask=parse_mask("attention_mask", attention_mask, tokens.shape),
            context=self._create_context(len(tokens), train, dropout_rng),
            output_hidden_states=bool(output_hidden_states),
        )
        return output.to_tuple() if return_dict is False else output

    def decode(
        self,
        decoder_input_ids: ArrayLike,
        encoder_outputs: Any,
        encoder_attention_mask: ArrayLike | None = None,
        decoder_attention_mask: ArrayLike | None = None,
        *,
        output_hidden_states: bool | None = None,
        return_dict: bool | None = None,
        train: bool = False,
        params: NestedParams | None = None,
        dropout_rng: Array | None = None,
        **unsupported_options: Any,
    ) -> Any:
        """Returns a `DecoderOutput` for decoder_input_ids[B, T] and `encoder_outputs`, the result of `encode`."""
        _validate_unset(unsupported_options)
        tokens = parse_token_ids("decoder_input_ids", decoder_input_ids, self.config.vocab_size)
        encoder_output = jnp.asarray(encoder_outputs[0])
        if encoder_output.ndim != 3 or len(encoder_output) != len(tokens):
            raise UserError(
                f"decoder_input_ids has {len(tokens)} rows, but encoder_outputs[0] has the shape {encoder_output.shape}"
            )
        output = run_decoder(
            self.config,
            params=self.params if params is None else params,
            tokens=tokens,
            mask=parse_mask("decoder_attention_mask", decoder_attention_mask, tokens.shape),
            encoder_output=encoder_output,
            encoder_mask=parse_mask("encoder_attention_mask", encoder_attention_mask, encoder_output.shape[:2]),
            context=self._create_context(len(tokens), train, dropout_rng),
            output_hidden_states=bool(output_hidden_states),
        )
        return output.to_tuple() if return_dict is False else output

    def generate(
        self,
        input_ids: ArrayLike,
        attention_mask: ArrayLike | None = None,
        *,
        params: NestedParams | None = None,
        prng_key: Array | None = None,
        **options: Any,
    ) -> Any:
        """Returns `GeneratedIds`, or a `TracedGenerateOutput` under a JAX transformation. Both have `sequences`.

        The default is greedy search up to 200 tokens. `options` are `num_beams`, `max_length` or `max_new_tokens`,
        `min_length` or `min_new_tokens`, `length_penalty`, `early_stopping`, `no_repeat_ngram_size`,
        `num_return_sequences`, `do_sample`, `temperature`, `top_k` and `top_p`, as in transformers. Sampling uses
        `prng_key`, or else the integer option `seed`.
        """
        search_config = parse_generate_options(options)
        tokens = parse_token_ids("input_ids", input_ids, self.config.vocab_size)
        mask = parse_mask("attention_mask", attention_mask, tokens.shape)
        flat_params = flatten_params(self.params if params is None else params, self.config)
        context = ForwardContext(dtype=self.dtype.name)
        model = DecodingModel.from_params(self.config, flat_params, context, _create_single_device_partitioner())
        return generate_token_ids(model, tokens, mask, search_config, prng_key)

    def save_pretrained(
        self,
        save_directory: PathLike,
        params: NestedParams | None = None,
        *,
        safe_serialization: bool = True,
        **unsupported_options: Any,
    ) -> None:
        """Writes `config.json`, float32 safetensors weights and the checkpoint's tokenizer, if it has one.

        transformers' PyTorch classes load the local directory `save_directory`, and so does every MODEL argument.
        """
        _validate_unset(unsupported_options)
        if not safe_serialization:
            raise UserError("safe_serialization=False is not supported: transformers 5 cannot read Flax's msgpack")
        if is_remote(save_directory):
            raise UserError(f"save_directory must be a local path, got {save_directory}")
        flat_params = flatten_params(self.params if params is None else params, self.config)
        directory = Path(save_directory)
        directory.mkdir(parents=True, exist_ok=True)
        write_t5(directory, self.config, flat_params, lambda param: np.asarray(param, np.float32))
        if self._serialized_tokenizer:
            SentencePieceTokenizer(self._serialized_tokenizer).save(directory)

    def _create_context(self, row_count: int, train: bool, dropout_rng: Array | None) -> ForwardContext:
        if not train or not self.config.dropout_rate:
            return ForwardContext(dtype=self.dtype.name)
        if dropout_rng is None:
            raise UserError(f"train=True requires dropout_rng, since dropout_rate is {self.config.dropout_rate}")
        row_keys = jax.random.bits(dropout_rng, (row_count,), jnp.uint32)
        return ForwardContext(row_keys=row_keys, dropout_rate=self.config.dropout_rate, dtype=self.dtype.name)


def _validate_unset(options: dict[str, Any]) -> None:
    """Raises UserError unless each of `options` is a feature of transformers that is switched off."""
    for name, value in options.items():
        if name not in _UNSUPPORTED_FEATURES or not (value is None or value is False):
            raise UserError(f"FlaxT5ForConditionalGeneration does not support the argument {name}")


def _create_single_device_partitioner() -> Partitioner:
    return Partitioner.from_devices(jax.local_devices()[:1], MeshConfig())
