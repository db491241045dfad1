"""The reader of `torch.save` files, against files that PyTorch writes in both formats."""

import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import torch

from radt5_jax import UserError
from radt5_jax.models.torch_checkpoint import read_torch_state_dict


@pytest.fixture(params=["zip", "legacy"])
def save_checkpoint(request, tmp_path):
    """A function that saves an object in one of the two formats, and returns the path."""

    def save(value):
        path = tmp_path / "checkpoint.pth"
        torch.save(value, path, _use_new_zipfile_serialization=request.param == "zip")
        return path

    return save


def assert_tensors_equal(actual, expected):
    assert list(actual) == list(expected)
    for key, tensor in expected.items():
        assert f"torch.{actual[key].dtype}" == str(tensor.dtype), key
        np.testing.assert_array_equal(actual[key].astype(np.float64), tensor.detach().double().numpy(), strict=True)


def test_every_dtype_is_read_exactly(save_checkpoint):
    values = torch.linspace(0, 100, 12).reshape(3, 4)
    dtype_names = ["float64", "float32", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8", "bool"]
    tensors = {name: values.to(getattr(torch, name)) for name in dtype_names}
    assert_tensors_equal(read_torch_state_dict(save_checkpoint(tensors)), tensors)


def test_strided_views_of_a_shared_storage_are_read_exactly(save_checkpoint):
    base = torch.arange(60.0).reshape(3, 4, 5)
    tensors = {
        "base": base,
        "tied": base,
        "permuted": base.permute(2, 0, 1),
        "sliced": base[1:, ::2, 3:],
        "expanded": base[2, 3].expand(6, 5),
        "scalar": base[2, 3, 4],
        "empty": torch.zeros(0, 3),
        "parameter": torch.nn.Parameter(base[1]),
        "bfloat16_sliced": base.bfloat16()[1:, 1].T,
    }
    assert_tensors_equal(read_torch_state_dict(save_checkpoint(tensors)), tensors)


def test_weights_are_read_beside_an_optimizer_state(save_checkpoint):
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4))
    optimizer = torch.optim.Adam(model.parameters())
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, milestones=[2])
    model(torch.randn(5, 3)).square().sum().backward()
    optimizer.step()
    checkpoint = {
        "epoch": 1,
        "optimizer_state_dict": optimizer.state_dict(),
        "model_state_dict": model.state_dict(),
        "scheduler_state_dict": scheduler.state_dict(),
    }
    assert_tensors_equal(read_torch_state_dict(save_checkpoint(checkpoint), "model_state_dict"), model.state_dict())


@pytest.mark.parametrize("saved", [{"weight": torch.ones(2)}, {"model_state_dict": 3}, [torch.ones(2)]])
def test_missing_state_dict_is_rejected(save_checkpoint, saved):
    with pytest.raises(UserError, match="has no state dict under the key 'model_state_dict'"):
        read_torch_state_dict(save_checkpoint(saved), "model_state_dict")


def test_file_truncated_at_any_length_is_rejected(save_checkpoint):
    path = save_checkpoint({"model": {"weight": torch.ones(4)}, "optimizer": torch.ones(4)})
    content = path.read_bytes()
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(UserError, match="is corrupt"):
            read_torch_state_dict(path, "model")


@pytest.mark.parametrize("storage_bytes", [0, 12])
def test_tensor_larger_than_its_storage_is_rejected(tmp_path, storage_bytes):
    torch.save({"weight": torch.ones(4)}, tmp_path / "valid.pth")
    with zipfile.ZipFile(tmp_path / "valid.pth") as valid, zipfile.ZipFile(tmp_path / "short.pth", "w") as short:
        for name in valid.namelist():
            content = valid.read(name)
            short.writestr(name, content[:storage_bytes] if "/data/" in name else content)
    with pytest.raises(UserError, match="is corrupt"):
        read_torch_state_dict(tmp_path / "short.pth")


def test_pickled_code_is_rejected_and_not_run(save_checkpoint, tmp_path):
    class CreatesDirectory:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    with pytest.raises(UserError, match=r"holds code .*mkdir"):
        read_torch_state_dict(save_checkpoint({"weight": torch.ones(2), "payload": CreatesDirectory()}))
    assert not (tmp_path / "created").exists()


def test_missing_file_is_rejected(tmp_path):
    with pytest.raises(UserError, match="no such file"):
        read_torch_state_dict(tmp_path / "missing.pth")


def test_reading_does_not_import_torch(save_checkpoint):
    script = (
        "import pathlib, sys\n"
        "from radt5_jax.models.torch_checkpoint import read_torch_state_dict\n"
        "assert read_torch_state_dict(pathlib.Path(sys.argv[1]))['weight'].tolist() == [1, 1]\n"
        "assert 'torch' not in sys.modules\n"
    )
    subprocess.run([sys.executable, "-c", script, save_checkpoint({"weight": torch.ones(2)})], check=True)
