import psutil
import pytest

from radt5_jax.distributed.host_memory import get_host_memory_bytes

V1_UNLIMITED = 9223372036854771712


@pytest.mark.parametrize(
    ("membership", "limits", "expected"),
    [
        pytest.param("0::/", {"memory.max": 4096}, 4096, id="v2 container"),
        pytest.param("0::/job/step", {"job/memory.max": 4096, "job/step/memory.max": "max"}, 4096, id="v2 ancestor"),
        pytest.param("4:memory:/docker/a\n0::/", {"memory/memory.limit_in_bytes": 4096}, 4096, id="v1 container"),
        pytest.param("4:memory:/", {"memory/memory.limit_in_bytes": V1_UNLIMITED}, None, id="v1 unlimited"),
        pytest.param("0::/mine", {"other/memory.max": 4096}, None, id="another group"),
    ],
)
def test_memory_is_the_lowest_limit_on_the_process(tmp_path, membership, limits, expected):
    files = {"proc/self/cgroup": membership} | {f"sys/fs/cgroup/{name}": limit for name, limit in limits.items()}
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert get_host_memory_bytes(tmp_path) == (expected or psutil.virtual_memory().total)


def test_system_without_cgroups_has_its_physical_memory(tmp_path):
    assert get_host_memory_bytes(tmp_path) == psutil.virtual_memory().total
