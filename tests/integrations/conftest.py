import importlib

import pytest

from tests.integrations.shop import Shop
from tests.rigs.frameworks import FRAMEWORKS


@pytest.fixture
def shop(project):
    return Shop(project)


@pytest.fixture(params=FRAMEWORKS)
def framework(request):
    """The class of a scripted agent."""
    return importlib.import_module(f"tests.rigs.frameworks.{request.param}").Agent


@pytest.fixture(params=[False, True], ids=["sync", "async"])
def asynchronous(request):
    return request.param
