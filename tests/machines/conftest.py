import json
import os

import pytest

from musterd.project.folder import Project
from tests.support.seaweed import Seaweed


@pytest.fixture(scope="session")
def seaweed(tmp_path_factory):
    with Seaweed(tmp_path_factory.mktemp("seaweed")) as server:
        yield server


@pytest.fixture
def configure(monkeypatch):
    """`configure(project, **settings)` adds to its musterd.toml, and returns the project as it then is."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)

    def add(project, **settings):
        with (project.folder / "musterd.toml").open("a") as file:
            file.writelines(f"{name} = {json.dumps(value)}\n" for name, value in settings.items())
        return Project.open(project.folder)

    return add


@pytest.fixture
def in_bucket(project, seaweed, configure, monkeypatch):
    monkeypatch.setenv("AWS_METADATA_ENDPOINT", seaweed.endpoint)  # whatever breaks, nothing leaves loopback
    return configure(project, **seaweed.settings())
