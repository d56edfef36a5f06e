"""A real S3-compatible server, SeaweedFS, on loopback."""

import json
import os
import shutil
import socket
import subprocess
import urllib.request
import uuid
from contextlib import ExitStack, suppress

import pytest

from tests.support.commands import wait_for

ACCESS_KEY = "test-access-key"
SECRET_KEY = "test-secret-key"


def free_ports(count):
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


class Seaweed:
    def __init__(self, folder):
        self._folder = folder

    def __enter__(self):
        if not (program := shutil.which("weed")):
            pytest.skip("SeaweedFS is not installed: put `weed` on the PATH")
        parts = ("master", "volume", "filer", "s3")
        names = [f"{part}.{port}" for part in parts for port in ("port", "port.grpc")]
        ports = dict(zip(names, free_ports(len(names)), strict=True))
        self.endpoint = f"http://127.0.0.1:{ports['s3.port']}"
        credentials = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
        identity = {"name": "test", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
        (self._folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        flags = "-ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.peers=none -dir=."
        flags += " -filer -s3 -s3.config=s3.json -s3.port.iceberg=0 -master.volumeSizeLimitMB=256"
        flags += " -filer.localSocket=filer.sock -s3.localSocket=s3.sock -volume.minFreeSpace=100MiB"
        flags += " -volume.max=20"
        with (self._folder / "log").open("wb") as log:
            self.process = subprocess.Popen(
                [program, "server", *flags.split(), *(f"-{name}={port}" for name, port in ports.items())],
                cwd=self._folder,
                env={"PATH": os.environ["PATH"], "HOME": str(self._folder)},
                stdout=log,
                stderr=log,
            )
        try:
            wait_for(lambda: self._make_bucket(ports))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()

    def settings(self):
        """For a new, empty store."""
        return {
            "storage": f"s3://test/{uuid.uuid4().hex}",
            "s3_endpoint": self.endpoint,
            "s3_access_key_id": ACCESS_KEY,
            "s3_secret_access_key": SECRET_KEY,
        }

    def _make_bucket(self, ports):
        assert self.process.poll() is None, (self._folder / "log").read_text()
        with suppress(OSError):
            socket.create_connection(("127.0.0.1", ports["s3.port"])).close()
            url = f"http://127.0.0.1:{ports['filer.port']}/buckets/test/ready"
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(urllib.request.Request(url, b"ready", method="PUT"), timeout=30):
                return True
        return False
