import pytest


@pytest.fixture(scope="package")
def triton_interpreter():
    """Runs the fused kernels in Triton's interpreter."""
    pytest.importorskip("triton")
    from tests.support.triton_interpreter import install_interpreter

    with pytest.MonkeyPatch.context() as monkeypatch:
        install_interpreter(monkeypatch)
        yield
