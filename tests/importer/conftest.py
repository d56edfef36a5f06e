import pytest

from tests.importer.old_project import OldProject, mariadb


@pytest.fixture(scope="session")
def boinc_database(tmp_path_factory):
    with mariadb(tmp_path_factory.mktemp("mariadb")) as server:
        yield server


@pytest.fixture
def old(boinc_database, tmp_path_factory):
    return OldProject(tmp_path_factory.mktemp("boinc"), *boinc_database)
