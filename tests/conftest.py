"""JAX settings and session fixtures. The fixtures import lazily, since JAX reads its settings on import."""

import os
from pathlib import Path

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.support")

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["TRITON_INTERPRET"] = "1"  # Read when Triton is first imported, which PyTorch may do.
os.environ["JAX_NUM_CPU_DEVICES"] = "4"  # Subprocesses inherit it, unless they override it.

# All workers and subprocesses share one compilation cache, which is separate from the user's.
COMPILE_CACHE = Path(__file__).parents[1] / ".compile_cache"
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(COMPILE_CACHE))
Path(os.environ["JAX_COMPILATION_CACHE_DIR"]).mkdir(mode=0o700, exist_ok=True)
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def isolate_user_directories(tmp_path_factory):
    """Keeps the digests of outputs and the audit's key out of the user's home directory."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))
    os.environ["RADT5_AUDIT_KEY_FILE"] = str(tmp_path_factory.mktemp("config") / "audit.key")


@pytest.fixture(scope="session")
def real_data():
    if "RADT5_TEST_DATA" not in os.environ:
        pytest.skip("RADT5_TEST_DATA is not set")
    return Path(os.environ["RADT5_TEST_DATA"])


@pytest.fixture(scope="session")
def tiny_t5(tmp_path_factory):
    from tests.support import tiny

    return tiny.write_model(tmp_path_factory.mktemp("t5"))


@pytest.fixture(scope="session")
def tiny_flan(tmp_path_factory):
    from tests.support import tiny

    return tiny.write_model(tmp_path_factory.mktemp("flan"), tiny.FLAN_CONFIG)


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    from tests.support import tiny

    return tiny.write_bert(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="session")
def tiny_data(tmp_path_factory):
    from tests.support import tiny

    return tiny.write_corpus(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session")
def recipe(tmp_path_factory, tiny_t5):
    from tests.support import commands

    return commands.write_recipe(tmp_path_factory.mktemp("recipe"), tiny_t5)


@pytest.fixture(scope="session")
def reference_run(tmp_path_factory, recipe, tiny_data):
    """The directory of an uninterrupted run of `recipe` on one device. Its console output is in `../output`."""
    from tests.support import commands

    run_directory = tmp_path_factory.mktemp("reference") / "run"
    process = commands.start_command("train", recipe, "--data", tiny_data, "--out", run_directory)
    (run_directory.parent / "output").write_text(commands.wait_for_exit(process))
    return run_directory
