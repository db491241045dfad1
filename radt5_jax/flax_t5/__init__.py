"""The T5 network behind the interface of transformers 4's `FlaxT5ForConditionalGeneration`."""
