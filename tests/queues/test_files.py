import re

import pytest

from musterd.clock import DAY, HOUR
from musterd.errors import MusterdError
from musterd.project.policy_watch import PolicyWatch
from musterd.project.queue_policy import load_policy
from musterd.queues.policy import Options
from musterd.settings.loader import load_settings
from musterd.settings.units import parse_duration, parse_size

SCHED_CONFIG = """
# the usual choices
round_robin: False	all
by_queue: True		prime
by_queue: false		non_prime
* another kind of comment
strict_fifo true none
help_starving_jobs	true	ALL
sort_by: shortest_job_first ALL  # by cput
log_filter: 256
dedicated_prefix: ded
max_starve: 24:00:00
half_life:12:00:00
unknown_shares: 10
sync_time: 1:00:00
"""


def load(folder, *overrides):
    toml = folder / "musterd.toml"
    return load_policy(folder, load_settings(toml if toml.exists() else None, overrides).queues)


@pytest.mark.parametrize("saved", [SCHED_CONFIG, "\ufeff" + SCHED_CONFIG.replace("\n", "\r\n")])
def test_a_sched_config_is_read_as_it_is(tmp_path, saved):
    (tmp_path / "sched_config").write_bytes(saved.encode())
    policy = load(tmp_path)
    assert policy.prime == Options(by_queue=True, help_starving_jobs=True, sort_by="shortest_job_first")
    assert policy.non_prime == Options(help_starving_jobs=True, sort_by="shortest_job_first")
    assert (policy.max_starve, policy.half_life, policy.dedicated_prefix) == (DAY, 12 * HOUR, "ded")


def test_settings_override_the_file_and_a_period_overrides_both(tmp_path):
    (tmp_path / "sched_config").write_text(SCHED_CONFIG)
    (tmp_path / "musterd.toml").write_text(
        "by_queue = true\nhalf_life = 10:00:00\n[prime]\nby_queue = false\n"
    )
    policy = load(tmp_path, "non_prime.fair_share=true", "max_starve=1:30")
    assert (policy.prime.by_queue, policy.non_prime.by_queue) == (False, True)
    assert (policy.prime.fair_share, policy.non_prime.fair_share) == (False, True)
    assert (policy.half_life, policy.max_starve, policy.prime.sort_by) == (
        10 * HOUR,
        90,
        "shortest_job_first",
    )


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (
            "musterd.toml",
            "\nfair_shar = true",
            ":2: there is no setting 'fair_shar'; did you mean fair_share?",
        ),
        ("musterd.toml", '\nmax_starve = "1 day"', ":2: bad value for max_starve: '1 day' is not a duration"),
        ("musterd.toml", "\nhalf_life = 1e-320", ":2: bad value for half_life"),
        ("musterd.toml", '\nsort_by = "shortest"', ":2: bad value for sort_by"),
        ("musterd.toml", "\nprime.fair_shar = true", ":2: bad value for prime"),
        (
            "musterd.toml",
            '\nresources_max.mem = "4 gigs"',
            ":2: bad value for resources_max: '4 gigs' is not",
        ),
        (
            "sched_config",
            "\n\nstrict_fiffo: true",
            ":3: 'strict_fiffo' is not an option; did you mean strict_fifo?",
        ),
        ("sched_config", "max_starve: 24x", ":1: '24x' is not a duration, such as 3600"),
        ("sched_config", "by_queue: true primetime", ":1: 'primetime' is not a period"),
        ("sched_config", "by_queue:", ":1: write `by_queue: VALUE`"),
        ("sched_config", "key: multi_sort", ":1: 'multi_sort' is not a sort key"),
        ("resource_group", "ann 1 lab 5\nlab 2 root 5", ":1: unknown parent group 'lab'"),
        ("resource_group", "ann 1 root 5\nann 2 root 5", ":2: 'ann' is listed twice"),
        ("resource_group", "ann 1 root -5", ":1: '-5' is not a number of shares"),
        ("resource_group", "ann,1,root,5", ":1: write four words"),
        ("holidays", "YEAR 2026\nweekday 0600 1790", ":2: '1790' is not a time of day"),
        (
            "holidays",
            "weekdays 0600 1730",
            ":1: 'weekdays' is not a word of this file; did you mean weekday?",
        ),
        ("holidays", "400 Never", ":1: '400' is not a day of the year"),
        (
            "dedicated_time",
            "25/12/2026 10:00 26/12/2026 10:00",
            ":1: '25/12/2026 10:00' is not a date and time",
        ),
        (
            "dedicated_time",
            "12/26/2026 10:00 12/25/2026 10:00",
            ":1: this window does not end after it starts",
        ),
    ],
)
def test_a_mistake_is_refused_with_its_file_and_line(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(MusterdError, match=re.escape(f"{tmp_path / name}{message}")):
        load(tmp_path)


def test_serve_refuses_a_bad_file(project, cli):
    (project.folder / "resource_group").write_text("# groups\nann 1 lab 5\n")
    assert "resource_group:2: unknown parent group 'lab'" in cli.refused("serve", "--port", "0")


def test_a_running_server_follows_good_edits_and_outlasts_bad_ones(project, caplog):
    watch = PolicyWatch(project)
    (project.folder / "sched_config").write_text("fair_share: true\n")
    assert watch.current().prime.fair_share
    (project.folder / "sched_config").write_text("fair_share: perhaps\n")
    assert watch.current().prime.fair_share
    assert "sched_config:1" in caplog.text


def test_durations_and_sizes():
    assert [parse_duration(text, pbs=True) for text in ("100:01:02", "90:30", "45", 1.5)] == [
        360_062,
        5430,
        45,
        1.5,
    ]
    assert [parse_size(text, pbs=True) for text in ("7", "7b", "2KB", "3gb", "2kw")] == [
        7,
        7,
        2048,
        3 << 30,
        16_384,
    ]
    assert parse_size("8e9", pbs=True) == 8e9


def test_only_pbs_settles_ambiguous_amounts():
    for parse, text, value in (parse_size, "1.250kb", 1280), (parse_duration, "1:30", 90):
        assert parse(text, pbs=True) == value
        with pytest.raises(MusterdError):
            parse(text)
    for text in "-1", "1e999", "3,600", "":
        with pytest.raises(ValueError, match="is not a size"):
            parse_size(text, pbs=True)
