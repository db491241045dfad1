import pytest

from launch import gcloud


@pytest.fixture(autouse=True)
def forbid_gcloud(monkeypatch):
    """Fails a test that runs gcloud from the test process, which is outside the network namespace."""
    monkeypatch.setattr(gcloud, "run_command", lambda command: pytest.fail(f"ran {command}"))
