import os

import pytest

from tests.rigs.project import Project


@pytest.fixture(autouse=True)
def _no_settings_from_outside(monkeypatch):
    for name in [name for name in os.environ if name.startswith("SHUTGATE_") and not name.startswith("SHUTGATE_TEST")]:
        monkeypatch.delenv(name)


@pytest.fixture
def project(tmp_path):
    """A folder for a policy, with its SQLite store beside it."""
    with Project(tmp_path) as made:
        yield made


@pytest.fixture(params=["sqlite"])
def any_project(request, tmp_path):
    """As `project`, once on each kind of store."""
    with Project(tmp_path) as made:
        yield made
