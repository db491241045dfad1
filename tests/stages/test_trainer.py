"""Work that a stage overlaps with its training."""

import threading

import jax

import radt5_jax
from radt5_jax.stages import trainer
from radt5_jax.storage import write_records


def test_dev_decoder_is_compiled_by_another_thread(tiny_t5, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(trainer, "_PLATFORMS_WITH_IDLE_CORES", ("cpu",))
    for split, finding in (("train", "nodule"), ("dev", "mass")):
        records = [{"findings": f"A {size} mm {finding}.", "impression": f"Small {finding}."} for size in range(40)]
        write_records(tmp_path / f"data/summarize/{split}.jsonl", records)
    overrides = [f"model={tiny_t5}", "train.steps=2", "train.max_buckets=1", "decode.max_length=5"]
    jax.config.update("jax_log_compiles", True)  # Its context manager applies to one thread only.
    try:
        radt5_jax.train("summarize", data=tmp_path / "data", out=tmp_path / "run", overrides=overrides)
    finally:
        jax.config.update("jax_log_compiles", False)
    thread_ids = [record.thread for record in caplog.records if "Compiling jit(encode_batch)" in record.getMessage()]
    assert thread_ids[0] != threading.get_ident()
