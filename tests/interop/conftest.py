import uuid

import pytest

from tests.interop.raw import Api


@pytest.fixture
def api(server):
    api = Api(server.address, f"projects/p-{uuid.uuid4().hex[:8]}/instances/i")
    with api.channel:
        yield api
