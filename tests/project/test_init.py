import stat

from musterd.project.folder import Project
from tests.support.commands import Cli


def test_init_writes_private_settings_and_keys(tmp_path):
    Cli(tmp_path)("init", "new", "--name", 'Prime "π" \\ hunt', "--url", "https://example.org/primes")
    project = Project.open(tmp_path / "new")
    assert project.settings.server.long_name == 'Prime "π" \\ hunt'
    assert project.settings.server.master_url == "https://example.org/primes/"
    assert any(project.keys_folder.iterdir())
    assert stat.S_IMODE(project.keys_folder.stat().st_mode) == 0o700
    assert stat.S_IMODE((project.folder / "musterd.toml").stat().st_mode) == 0o600


def test_init_keeps_an_existing_project(project, cli):
    keys = {path: path.read_bytes() for path in project.keys_folder.iterdir()}
    assert "already a project" in cli.refused("init", project.folder)
    assert keys == {path: path.read_bytes() for path in project.keys_folder.iterdir()}
