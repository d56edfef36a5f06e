import pytest

from musterd.boinc.request import ReportedFile
from musterd.clock import DAY, HOUR
from musterd.dispatch.client_checks import ClientChecks
from musterd.errors import MusterdError
from musterd.settings.dispatch import DispatchSettings
from musterd.settings.loader import load_settings
from tests.support.requests import request


def check(host, now=0, **settings):
    return ClientChecks(DispatchSettings(**settings)).check(host, now)


@pytest.mark.parametrize("minimum", [80100, 801])
def test_minimum_version(minimum):
    message, forbidden = check(request(), min_core_client_version=minimum)
    assert forbidden and message.notice
    assert "8.1.0" in message.text and "8.0.4" in message.text
    assert check(request(minor_version=1, release=0), min_core_client_version=minimum) == (None, False)


def test_the_advance_warning_gets_loud_for_the_last_three_days():
    announced = {"min_core_client_version_announced": 90000, "min_core_client_upgrade_deadline": 10 * DAY}
    early, forbidden = check(request(), 5 * DAY - 2 * HOUR, **announced)
    assert "5 days and 2 hours" in early.text
    assert not early.notice and not forbidden
    assert check(request(), 8 * DAY, **announced)[0].notice
    assert check(request(), 11 * DAY, **announced) == (None, False)
    assert check(request(major_version=9), 8 * DAY, **announced) == (None, False)


def test_bans_match_across_the_tab():
    bans = {"ban_os": ("Darwin\t[[:digit:]]\\.",), "ban_cpu": ("AMD[[:space:]].*Duron",)}
    assert check(request(os_name="Darwin", os_version="9.8"), **bans)[1]
    assert check(request(os_name="Darwin", os_version="23.1"), **bans) == (None, False)
    message, forbidden = check(request(p_vendor="AuthenticAMD", p_model="Duron"), **bans)
    assert forbidden and "Duron" in message.text


def test_an_undescribed_host_gets_a_notice_and_work():
    message, forbidden = check(request(os_name=""))
    assert message.notice and not forbidden


def test_files_to_delete():
    host = request(sticky_files=tuple(ReportedFile(name) for name in ("old_1", "grid_old_2", "new_1")))
    assert ClientChecks(DispatchSettings(file_delete_regex=("old_[0-9]$",))).files_to_delete(host) == [
        "old_1",
        "grid_old_2",
    ]


@pytest.mark.parametrize("pattern", ["(", "", "[[:digits:]]"])
def test_a_bad_pattern_is_refused_when_settings_load(pattern):
    with pytest.raises(MusterdError, match="ban_os"):
        load_settings(None, [f'ban_os=["{pattern}"]'])
