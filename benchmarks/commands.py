"""Times each command and Python function of the manual, from its start to its exit.

`small` has 200 training and 100 held-out records, and published models: it measures each command's startup cost.
`large` has ten times Open-i's records, and tiny networks with random weights: it measures every cost that scales with
the data, except the network's computation, which `benchmarks.speed` measures.
"""

import argparse
import contextlib
import csv
import json
import shlex
import tempfile
from pathlib import Path
from random import Random

from benchmarks import inputs
from benchmarks.import_mimic import write_mimic_download
from benchmarks.speed import workloads
from benchmarks.speed.rounds import PREP_ARGUMENTS, RADT5_ARGUMENTS, time_command
from radt5_jax.artifacts.formats import TOKENIZER_FILE
from radt5_jax.models.hub import download_snapshot
from radt5_jax.storage import write_records
from radt5_jax.tasks import Record

RECORD_COUNTS = {"small": (200, 100), "large": (24_000, 5_000)}  # Training and held-out records.
T5_MODEL = "google-t5/t5-small"
BERT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_SHORT_RUN = "train.steps=2 train.batch_size=8 train.max_buckets=1 decode.max_length=8"
_TEST_FILE = "data/summarize/test.jsonl"
_NLI_FILE = "data/nli/test.jsonl"
_LOAD_MODEL = "model = radt5_jax.FlaxT5ForConditionalGeneration.from_pretrained('runs/first')"
_MAKE_IDS = f"ids = numpy.random.default_rng(0).integers(3, 32000, (len(open('{_TEST_FILE}').readlines()), 64))"
# In dependency order: later commands read the outputs of earlier ones.
COMMANDS = {
    "import table": "radt5-prep import table reports.csv --out imported",
    "import mimic-cxr": "radt5-prep import mimic-cxr mimic --out imported --name mimic",
    "import mediqa2021": "radt5-prep import mediqa2021 train.json --out imported --name mediqa",
    "import mednli": "radt5-prep import mednli mli_train_v1.jsonl --out imported",
    "import clinicalsts": "radt5-prep import clinicalsts clinicalSTS2019.train.txt --out imported",
    "audit": "radt5 audit data --model {t5}",
    "label": "radt5 label reports.csv --column findings --out labels.csv",
    "derive": "radt5-prep derive data",
    "questions": "radt5-prep questions data",
    "train --dry-run": "radt5 train summarize model={t5} --data data --dry-run --accelerator v5e-16",
    "train": f"radt5 train summarize model={{t5}} {_SHORT_RUN} --data data --out runs/first",
    "train, finished": f"radt5 train summarize model={{t5}} {_SHORT_RUN} --data data --out runs/first",
    "train recommended": f"radt5 train recommended model={{t5}} {_SHORT_RUN} --data train-only --out runs/best",
    "train, a grid of 2": f"radt5 train grid.yaml model={{bert}} {_SHORT_RUN} --data data --out runs/grid",
    "predict": f"radt5 predict runs/first {_TEST_FILE} --task summarize --out a.jsonl decode.beams=1",
    "predict, recommended": f"radt5 predict runs/best {_TEST_FILE} --task summarize --out b.jsonl",
    "predict, labels": f"radt5 predict runs/first {_NLI_FILE} --task nli --out nli.jsonl",
    "score": f"radt5 score b.jsonl --task summarize --references {_TEST_FILE} --train data/summarize/train.jsonl",
    "compare": f"radt5 compare a.jsonl b.jsonl --task summarize --references {_TEST_FILE}",
    "submission": "radt5 submission nli.jsonl --task nli --out submission.csv",
    "report": "radt5 report runs/first --out report.html --tables tables --examples",
    "export": "radt5 export runs/first --out exported",
    "probe": "radt5 probe --task nli --data data --out runs/probes --embedding {bert}",
    "ensemble": "radt5 ensemble runs/grid runs/probes --task nli --data data --out runs/ensemble",
    "predict, ensemble": f"radt5 predict runs/ensemble {_NLI_FILE} --task nli --out nli.jsonl method=knn_svm_nb_lr",
    "backtranslate": "radt5-prep backtranslate sentences --model {t5} --language fr",
    "train()": f"radt5_jax.train('summarize', data='data', out='again', overrides='model={{t5}} {_SHORT_RUN}'.split())",
    "predict()": f"radt5_jax.predict('runs/first', '{_TEST_FILE}', task='summarize', overrides=['decode.beams=1'])",
    "score()": f"radt5_jax.score('b.jsonl', 'summarize', '{_TEST_FILE}', train=['data/summarize/train.jsonl'])",
    "export()": "radt5_jax.export('runs/first', out='exported')",
    "prompts()": f"radt5_jax.prompts('runs/best', '{_TEST_FILE}')",
    "from_pretrained(), save_pretrained()": f"{_LOAD_MODEL}; model.save_pretrained('weights')",
    "model()": f"{_LOAD_MODEL}; {_MAKE_IDS}; model(ids, decoder_input_ids=ids[:, :1]).logits.block_until_ready()",
    "generate()": f"{_LOAD_MODEL}; {_MAKE_IDS}; model.generate(ids, num_beams=4, max_length=8)",
}


def write_inputs(download_directory: Path, train_count: int, held_out_count: int) -> None:
    """Writes every input file of COMMANDS to the working directory, recombined from Open-i in `download_directory`."""
    openi_reports = workloads.read_split(download_directory, "summarize", "train")
    rng = Random(0)
    record_counts = {"train": train_count, "dev": held_out_count, "test": held_out_count}
    splits = {
        split: inputs.recombine_reports(openi_reports, count, rng, split) for split, count in record_counts.items()
    }
    for split, reports in splits.items():
        write_records(f"data/summarize/{split}.jsonl", reports)
        for task in ("nli", "rqe"):
            write_records(f"data/{task}/{split}.jsonl", inputs.make_pair_records(reports, task, rng))
    write_records("train-only/summarize/train.jsonl", splits["train"])
    # Few records for back-translation, because a model with random weights always generates to the length limit.
    write_records("sentences/summarize/train.jsonl", splits["train"][: train_count // 50])
    Path("grid.yaml").write_text("grid: {seed: [0, 1]}\nstages: {nli: {tasks: [nli]}}")
    _write_import_inputs(splits["train"])


def _write_import_inputs(reports: list[Record]) -> None:
    with open("reports.csv", "w", newline="") as file:
        writer = csv.DictWriter(file, fieldnames=list(reports[0]))
        writer.writeheader()
        writer.writerows(reports)
    Path("train.json").write_text(json.dumps([report | {"study_id": report["id"]} for report in reports]))
    mednli_records = (
        {"sentence1": report["findings"], "sentence2": report["impression"], "pairID": index, "gold_label": "neutral"}
        for index, report in enumerate(reports)
    )
    write_records("mli_train_v1.jsonl", mednli_records)
    sts_lines = (f"{report['findings']}\t{report['impression']}\t3\n" for report in reports)
    Path("clinicalSTS2019.train.txt").write_text("".join(sts_lines))
    Path("mimic").mkdir()
    write_mimic_download(Path("mimic"), len(reports))


def prepare_models(size: str) -> dict[str, str]:
    """Returns the values of the `{t5}` and `{bert}` placeholders. For `size` "large", it writes tiny models first."""
    if size == "small":
        return {"t5": T5_MODEL, "bert": BERT_MODEL}
    inputs.write_t5_model(Path("t5"), inputs.TINY_T5_CONFIG, _download_tokenizer(T5_MODEL))
    inputs.write_tiny_bert_model(Path("bert"), _download_tokenizer(BERT_MODEL))
    return {"t5": "./t5", "bert": "./bert"}


def _download_tokenizer(model: str) -> Path:
    return download_snapshot(model, [TOKENIZER_FILE]) / TOKENIZER_FILE


def build_interpreter_arguments(command: str) -> list[str]:
    """Returns the arguments with which Python runs `command`, which is a command line or Python code."""
    if not command.startswith(("radt5 ", "radt5-prep ")):
        return ["-c", f"import numpy, radt5_jax; {command}"]
    program, *arguments = shlex.split(command)
    return [*(RADT5_ARGUMENTS if program == "radt5" else PREP_ARGUMENTS), *arguments]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the output directory of `radt5-prep download`")
    parser.add_argument("size", choices=RECORD_COUNTS)
    parser.add_argument("--only", nargs="+", choices=COMMANDS, default=COMMANDS, metavar="NAME")
    parser.add_argument("--keep", type=Path, help="a directory that retains the inputs and runs, for --only")
    arguments = parser.parse_args()
    download_directory = arguments.data.resolve()
    with tempfile.TemporaryDirectory() as temporary_directory, contextlib.chdir(arguments.keep or temporary_directory):
        models_path = Path("models.json")
        if not models_path.exists():
            write_inputs(download_directory, *RECORD_COUNTS[arguments.size])
            models_path.write_text(json.dumps(prepare_models(arguments.size)))
        models = json.loads(models_path.read_text())
        for name in arguments.only:
            result = time_command(build_interpreter_arguments(COMMANDS[name].format(**models)))
            print(f"| {name} | {result.seconds:.1f} s | {result.peak_megabytes / 1024:.1f} GB |", flush=True)


if __name__ == "__main__":
    main()
