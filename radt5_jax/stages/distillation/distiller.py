"""`Distiller`: generates and stores the teacher's outputs for a stage, or reads them when the stage resumes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from etils import epath

from radt5_jax.artifacts.runs import Run, get_predictions_path
from radt5_jax.console import log_info
from radt5_jax.data.features import TokenizedCorpus, TokenizedFile
from radt5_jax.data.leakage import RecordsByFile
from radt5_jax.data.lineage.digests import add_inherited_digests, compute_file_digests, read_digests
from radt5_jax.data.lineage.key import read_or_create_key
from radt5_jax.distributed import multihost
from radt5_jax.distributed.sharding import Partitioner
from radt5_jax.errors import UserError
from radt5_jax.inference.loading import open_stage
from radt5_jax.inference.predictor import Predictor
from radt5_jax.models.context import ForwardContext
from radt5_jax.stages.distillation.student import (
    TeacherOutputs,
    add_teacher_outputs,
    list_unlabelled_records,
    select_distilled_files,
)
from radt5_jax.stages.distillation.teacher import Teacher, configure_teacher, open_teacher_model
from radt5_jax.stages.generated_records import generate_records, read_trained_records
from radt5_jax.tasks import Record

_UNLABELLED_KEY = "summarize/unlabelled"
_STORED_INPUT_FIELDS = ("findings", "background")  # Of an unlabelled record, so that a resume does not read its file.


@dataclass(frozen=True)
class Distiller:
    """Provides the training corpus of the stage `stage_name`, which has a teacher."""

    run: Run
    stage_name: str
    unlabelled: RecordsByFile
    partitioner: Partitioner
    on_batch_end: Callable[[], None]

    def build_training_corpus(self, corpus: TokenizedCorpus) -> TokenizedCorpus:
        """Returns `corpus` with the teacher's outputs. Raises UserError if none is usable, or stored ones are gone."""
        stage = self.run.recipe.stages[self.stage_name]
        files = select_distilled_files(self.run.recipe, stage, corpus)
        with multihost.synchronize_processes():
            has_checkpoint = self.run.has_stage_progress(self.stage_name)
        outputs = self._read_outputs(files) if has_checkpoint else self._generate_outputs(files, corpus)
        training_corpus, usable_count = add_teacher_outputs(stage, corpus, outputs)
        labelled_count = sum(map(len, outputs.labelled.values()))
        if not usable_count:
            raise UserError(
                f"{self.stage_name}: every output of the teacher is empty, invalid or truncated at its "
                f"decode.max_length; see {self._get_path(files[0].file.key)}"
            )
        log_info(
            f"{self.stage_name}: learning from {usable_count:,} usable outputs of the teacher, for "
            f"{labelled_count:,} labelled and {len(outputs.unlabelled):,} unlabelled records"
        )
        return training_corpus

    def _read_outputs(self, files: Sequence[TokenizedFile]) -> TeacherOutputs:
        def read_file(key: str, expected_count: int | None = None) -> list[Record]:
            outputs = read_trained_records(self._get_path(key))
            if outputs is None or expected_count not in (None, len(outputs)):
                raise UserError(
                    f"{self._get_path(key)} is missing or incomplete, and the stage's checkpoints were trained on it; "
                    f"restore it, or delete {self.run.path / self.stage_name} to train the stage again"
                )
            return outputs

        has_unlabelled = self.run.recipe.stages[self.stage_name].uses_unlabelled_findings
        labelled = {file.file: read_file(file.file.key, len(file.records)) for file in files}
        return TeacherOutputs(labelled, read_file(_UNLABELLED_KEY) if has_unlabelled else [])

    def _generate_outputs(self, files: Sequence[TokenizedFile], corpus: TokenizedCorpus) -> TeacherOutputs:
        stage = self.run.recipe.stages[self.stage_name]
        labelled = {}
        unlabelled: list[Record] = []
        for task_name in stage.distilled_tasks:
            teacher = self._load_teacher(task_name, corpus)
            fingerprint = teacher.compute_fingerprint()
            for file in files:
                if file.task.name == task_name:
                    path = self._get_path(file.file.key)
                    labelled[file.file] = generate_records(path, file.records, teacher.predict_records, fingerprint)
            if task_name == "summarize" and stage.uses_unlabelled_findings:
                unlabelled = self._generate_unlabelled_outputs(teacher, fingerprint)
        return TeacherOutputs({file.file: labelled[file.file] for file in files}, unlabelled)

    def _generate_unlabelled_outputs(self, teacher: Teacher, fingerprint: dict[str, object]) -> list[Record]:
        def predict_records(records: list[Record]) -> list[Record]:
            return [
                output | {field: record[field] for field in _STORED_INPUT_FIELDS if field in record}
                for record, output in zip(records, teacher.predict_records(records), strict=True)
            ]

        with multihost.synchronize_processes():
            if multihost.is_primary_process():
                key = read_or_create_key()
                digests = [
                    compute_file_digests(f"{file.key} for {self.stage_name}", records, teacher.predictor.task, key)
                    for file, records in self.unlabelled.items()
                ]
                add_inherited_digests(self.run.path, digests)
        records = list_unlabelled_records(self.run.recipe.stages[self.stage_name], self.unlabelled)
        return generate_records(self._get_path(_UNLABELLED_KEY), records, predict_records, fingerprint)

    def _load_teacher(self, task_name: str, corpus: TokenizedCorpus) -> Teacher:
        """Also records the training data of a teacher from outside the run as seen by the run."""
        recipe = self.run.recipe
        stage = recipe.stages[self.stage_name]
        model = str(stage.distill.teacher)
        with multihost.synchronize_processes():
            is_stage = model in recipe.stages
            source = open_stage(self.run, model) if is_stage else open_teacher_model(model, task_name)
            source, task = configure_teacher(source, recipe, stage, task_name)
            index = source.load_retrieval_index() if task.examples else None
            if not is_stage and multihost.is_primary_process():
                add_inherited_digests(self.run.path, read_digests(source.location, source.trained_on))
        log_info(f"{self.stage_name}: predicting {task_name} with the teacher {source.name}")
        platform = self.partitioner.first_device.platform
        context = ForwardContext.from_config(source.settings.compute, self.partitioner, platform)
        train_files = [file for key, file in corpus.items() if key.task == task_name and key.split == "train"]
        training_records = [record for file in train_files for record in file.records]
        training_records += list_unlabelled_records(stage, self.unlabelled)
        predictor = Predictor(source, task, context, self.partitioner, index, self.on_batch_end)
        return Teacher.from_predictor(predictor, training_records)

    def _get_path(self, file_key: str) -> epath.Path:
        return get_predictions_path(self.run.path / self.stage_name, f"{file_key}.teacher")
