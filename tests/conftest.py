import contextlib

import pytest

from tramai.testing import block_real_providers


@pytest.fixture(autouse=True)
def no_hosted_providers(request):
    # These name a host that does not exist, so that their requests go to a proxy on a loopback socket.
    proxied = request.path.name == "test_connections.py" and "proxy" in request.node.name
    with contextlib.nullcontext() if proxied else block_real_providers(allow_local=True):
        yield
