import msgspec
import pytest

from musterd.errors import MusterdError
from musterd.settings import Settings
from musterd.settings.loader import SETTINGS, load_settings
from musterd.settings.toml_files import MAX_FILE_BYTES


@pytest.fixture
def load(tmp_path):
    def load(content, *overrides):
        path = tmp_path / "musterd.toml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_settings(path, overrides)

    return load


def test_each_name_belongs_to_one_group():
    groups = msgspec.structs.fields(Settings)
    assert len(SETTINGS) == sum(len(msgspec.structs.fields(group.type)) for group in groups)


def test_names_reach_their_groups_and_overrides_win(load):
    settings = load("port = 1\ndaily_result_quota = 7\n", "port=2", "port = 3", "long_name=2024")
    assert settings.server.port == 3
    assert settings.server.long_name == "2024"
    assert settings.dispatch.daily_result_quota == 7


@pytest.mark.parametrize(
    "content",
    [
        "workload_sim = true\ngpu_multiplier = 2\nban_os = ['a']",
        "workload_sim = 1\ncuda_multiplier = 2\nban_os = 'a'",
        "\ufeff# mine\r\n\r\nWorkload-Sim = 'true'\r\n  GPU_MULTIPLIER='2'\r\nban_os = ['a',]",
    ],
)
def test_other_spellings_mean_the_same(load, content):
    assert load(content) == load("", "workload_sim=True", "gpu_multiplier=2", "ban_os=a")
    assert load(content).dispatch.ban_os == ("a",)


def test_an_override_may_be_any_toml_value(load):
    [limit] = load("", 'max_jobs_in_progress=[{jobs = 2, app = "x"}]').dispatch.max_jobs_in_progress
    assert (limit.jobs, limit.app) == (2, "x")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("port = 1\n\ndaily_results_quota = 1", r"musterd.toml:3: .*did you mean daily_result_quota\?"),
        ("# port = 1\nport = 70000", r"musterd.toml:2: bad value for port: .*65535"),
        ("maintenance_delay = nan", "bad value for maintenance_delay"),
        ("policy = 'fast'", "use one of score, array, matchmaker"),
        ("ended = 2", "use true or false"),
        ("[server]\nport = 1", r"musterd.toml:1: .*remove the heading \[server\]"),
        ("gpu_multiplier = 1\ncuda_multiplier = 2", "musterd.toml:2: .*the same setting"),
        ("port = 1\nlong_name = My project", "not valid TOML.*line 2"),
        ("master_url = 'example.org'", "musterd.toml:1: bad value for master_url: it must be an address"),
        ("database = 'db.example.org'", "bad value for database: it must be a DSN"),
        ("port = 1".encode("utf-16")[:-1], "save it as UTF-8"),
        pytest.param("port = " + "[" * 5000, "too deeply", id="deep"),
        pytest.param("#" * (MAX_FILE_BYTES + 1), "the limit", id="large"),
    ],
)
def test_a_mistake_is_named(load, content, message):
    with pytest.raises(MusterdError, match=message):
        load(content)


def test_commands_refuse_in_one_line(project, cli, tmp_path):
    assert "did you mean shmem_work_items?" in cli.refused("serve", "--set", "shmem_items=5")
    assert "port needs a value" in cli.refused("serve", "--set", "port")
    (project.folder / "musterd.toml").unlink()
    assert "has no musterd.toml" in cli.refused("serve")


def test_an_override_changes_one_key_of_a_table(load):
    queues = load(
        "half_life = 12:00:00\n[prime]\nby_queue = 0", "prime.fair_share=true", "key=fair_share"
    ).queues
    assert (queues.prime.by_queue, queues.prime.fair_share) == (False, True)
    assert (queues.half_life, queues.key) == ("12:00:00", ("fair_share",))
