import pytest

from radt5_jax import Runtime, UserError
from radt5_jax.distributed import devices


@pytest.fixture(autouse=True)
def reset_runtime():
    yield
    devices.initialize_devices(Runtime())


def test_compile_cache_must_be_writable_only_by_its_owner(tmp_path):
    cache_directory = tmp_path / "cache"
    runtime = Runtime(compile_cache=str(cache_directory))
    devices.initialize_devices(runtime)
    assert cache_directory.stat().st_mode & 0o777 == 0o700
    cache_directory.chmod(0o777)
    with pytest.raises(UserError, match="writable by other users"):
        devices.initialize_devices(runtime)
