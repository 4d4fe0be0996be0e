import pytest

from tests.rigs.routes import KEYS, Routes


@pytest.fixture(autouse=True)
def _keys(monkeypatch):
    for name, key in KEYS.items():
        monkeypatch.setenv(name, key)


@pytest.fixture
def routes(project):
    return Routes(project)


@pytest.fixture
def any_routes(any_project):
    return Routes(any_project)


@pytest.fixture(params=["blocking", "async"])
def dispatch(request):
    """Makes a call each way, since each has its own HTTP client. A stream is read to its end."""
    import asyncio

    def blocking(run, body, route="returns", **options):
        reply = run.dispatch(route, body, **options)
        return reply if isinstance(reply, dict) else list(reply)

    async def on_a_loop(run, body, route="returns", **options):
        reply = await run.adispatch(route, body, **options)
        return reply if isinstance(reply, dict) else [event async for event in reply]

    return blocking if request.param == "blocking" else lambda *a, **k: asyncio.run(on_a_loop(*a, **k))
