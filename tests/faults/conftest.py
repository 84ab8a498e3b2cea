import pytest

from tests.faults import world
from tests.faults.running import Complaints


@pytest.fixture
def complaints(record_property):
    found = Complaints()
    yield found
    record_property("runs", found.runs)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The working directory and the home folder, with the files that the command lines name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    world.write_files(tmp_path)
    return tmp_path
