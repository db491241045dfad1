"""Records and helpers that the evaluation tests share."""

from radt5_jax.evaluation.metrics import make_task_metric

TRAIN_RECORDS = [
    {"findings": "Large left pleural effusion.", "impression": "Left effusion."},
    {"findings": "The lungs are clear.", "impression": "No acute disease."},
    {"findings": "Heart size is normal.", "impression": "NO ACUTE DISEASE"},
]
TEST_RECORDS = [
    {"findings": "the lungs are CLEAR", "impression": "Normal chest.", "site": "north", "ward": 1},
    {"findings": "Small left pleural effusion.", "impression": "Left effusion", "site": "south", "ward": 1},
    {"findings": "Heart size is large.", "impression": "Cardiomegaly.", "site": "south"},
]


def make_records(task, outputs, targets):
    """Returns prediction records for `outputs` and reference records for `targets`."""
    return [{"prediction": output} for output in outputs], [{task.target: target} for target in targets]


def compute_metric_values(task, outputs, targets):
    """Returns the metrics of `task` for `outputs` against `targets`, without intervals."""
    return make_task_metric(task, *make_records(task, outputs, targets)).compute_values()
