import pytest

from swiftdask.transport.choice import DEVICES


@pytest.fixture
def only(monkeypatch):
    """Return a function that leaves the processor no passes but some, and so forces the choice."""
    return lambda *passes: monkeypatch.setitem(DEVICES, "cpu", passes)
