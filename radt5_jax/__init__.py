"""Multi-task T5 for radiology text, trained in JAX."""

import importlib
from typing import Any

__version__ = "0.2.0.dev0"

# The public API. Each name is imported on first access, so that the command line starts without JAX.
_MODULE_BY_NAME = {
    "FlaxT5ForConditionalGeneration": "flax_t5.model",
    "Runtime": "config.runtime",
    "UserError": "errors",
    "train": "pipeline.training",
    "predict": "pipeline.predicting",
    "load_predictor": "pipeline.predicting",
    "load_prompt_builder": "data.prompts",
    "prompts": "pipeline.predicting",
    "export": "pipeline.exporting",
    "score": "pipeline.scoring",
    "compare": "pipeline.scoring",
    "ensemble": "pipeline.ensembling",
    "probe": "pipeline.probing",
    "label": "pipeline.labelling",
    "report": "pipeline.reporting",
}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = importlib.import_module(f"{__name__}.{_MODULE_BY_NAME[name]}")
    return getattr(module, name)
