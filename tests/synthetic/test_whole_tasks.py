"""The load tester's `files` workload."""

import pytest

from tests.support.commands import Cli
from tests.synthetic.stub_project import StubProject


class CountingProject(StubProject):
    def __init__(self):
        super().__init__()
        self.upload_connections = set()

    async def _upload(self, request):
        self.upload_connections.add(request.transport)
        return await super()._upload(request)


@pytest.mark.parametrize(("flags", "uploads_per_connection"), [((), 10), (("--close",), 1)])
def test_a_turn_keeps_its_connection_unless_told_to_close(tmp_path, flags, uploads_per_connection):
    with CountingProject() as stub:
        pace = "--hosts", 3, "--rate", 5, "--seconds", 1
        found = Cli(tmp_path).json("loadtest", stub.url, "--key", "k", "--workload", "files", *pace, *flags)
    assert found["tasks"] == found["acked"] == found["uploads"] == len(stub.uploads) >= 30
    assert {len(content) for content in stub.uploads.values()} == {1024}
    assert found["uploads"] == uploads_per_connection * len(stub.upload_connections)
