import subprocess
import sys

import pytest

from tests.rigs import sdk_server


@pytest.fixture(scope="session")
def sdk_url():
    """The SDK's server over HTTP. It holds nothing that one test could leave for the next."""
    with subprocess.Popen([sys.executable, sdk_server.__file__, "http"], stdout=subprocess.PIPE) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}/mcp"
        finally:
            process.kill()
