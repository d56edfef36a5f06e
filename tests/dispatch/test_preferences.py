import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import etree

from musterd.boinc.preferences import (
    ProjectPreferences,
    global_preferences,
    normalise_preferences,
    project_preferences,
)
from musterd.boinc.request import Preferences
from musterd.dispatch.preferences import settle_preferences
from musterd.model.tasks import Resource
from tests.support.requests import request

NOW = 1000.0
PROJECT = """
<no_cpu>1</no_cpu><no_ati>0</no_ati><allow_beta_work/><max_jobs>3</max_jobs>
<project_specific><app_id>2</app_id><app_id>5</app_id></project_specific>
<user_keywords><yes>1</yes><no>9</no></user_keywords>
<venue name="work"><no_gpus>1</no_gpus><max_cpus>2</max_cpus><allow_non_preferred_apps/></venue>
"""


def dated(mod_time, disk):
    return f"<mod_time>{mod_time:.6f}</mod_time>\n<disk_max_used_gb>{disk}</disk_max_used_gb>\n"


def settle(stored="", weak_key=False, source="mine", **fields):
    host = request(global_prefs_source_email_hash=source, **fields)
    return settle_preferences(host, stored=stored, venue="", email_hash="mine", weak_key=weak_key, now=NOW)


@pytest.mark.parametrize("venue", ["", "home"])
def test_without_its_venue_a_host_follows_the_outer_part(venue):
    assert project_preferences(PROJECT, venue) == ProjectPreferences(
        app_ids=frozenset({2, 5}),
        allow_beta_work=True,
        refused=frozenset({Resource.CPU}),
        max_jobs=3,
        keywords_yes=(1,),
        keywords_no=(9,),
    )


def test_a_venue_replaces_all_but_the_date():
    gpus = frozenset(Resource) - {Resource.CPU}
    expected = ProjectPreferences(refused=gpus, max_cpus=2, allow_non_preferred_apps=True)
    assert project_preferences(PROJECT, "work") == expected
    xml = dated(5, 10) + '<venue name="work"><max_ncpus_pct>50</max_ncpus_pct></venue>'
    assert global_preferences(xml, "work") == Preferences(mod_time=5, max_ncpus_pct=50)


def test_the_working_set_wins_and_otherwise_the_newer_copy():
    working = Preferences(disk_max_used_gb=1)
    assert settle(dated(9, 2), global_preferences=dated(8, 3), working_preferences=working)[0] == working
    assert settle(dated(9, 2), global_preferences=dated(8, 3))[0].disk_max_used_gb == 2
    assert settle(dated(7, 2), global_preferences=dated(8, 3))[0].disk_max_used_gb == 3
    assert settle() == (Preferences(), None, None)


def test_a_newer_copy_is_stored_only_from_its_owner_with_a_strong_key():
    newer = dated(8, 3)
    assert settle(global_preferences=newer)[1] == newer
    assert settle(dated(7, 2), global_preferences=newer)[1:] == (newer, None)
    assert settle(dated(8, 2), global_preferences=newer)[1] is None
    assert settle(global_preferences=newer, weak_key=True)[1] is None
    assert settle(global_preferences=newer, source="another's")[1] is None
    assert settle(global_preferences=newer + "<x/>" * 20_000)[1] is None


def test_ours_is_sent_if_newer_than_both_of_the_hosts():
    ours = dated(9, 2)
    assert settle(ours, global_preferences=dated(8, 3), working_preferences=Preferences(8))[2] == ours
    assert settle(ours, global_preferences=dated(8, 3), working_preferences=Preferences(9))[2] is None
    assert settle(ours, global_preferences=dated(9, 3), working_preferences=Preferences(8))[2] is None


def test_a_future_date_counts_as_now_and_is_stored_once():
    assert settle(dated(9, 2), global_preferences=dated(1e12, 3))[1] == dated(NOW, 3)
    assert settle(dated(NOW - 1, 3), global_preferences=dated(1e12, 3))[1] is None


PIECES = [
    *("<global_preferences>", "</global_preferences>", "</preferences>", "</scheduler_reply>", "<a>", "</a>"),
    *('<venue name="a&quot;>">', "</venue>", "<![CDATA[", "]]>", "<!--", "-->", "<?x", "?>", "&lt;", "&x;"),
    *("<max_jobs>", "<mod_time>", "<app_id>", "1e999", "nan", "7", "\0", "\ud800", "<", "&", "\n", "<a:b>"),
]


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_hostile_text_neither_raises_nor_leaves_its_element(xml):
    assert project_preferences(xml, "").max_jobs >= 0
    assert global_preferences(xml, "a").mod_time >= 0
    stored = normalise_preferences(xml, 1.0)
    assert "</global_preferences>" not in stored and "</scheduler_reply>" not in stored
    assert etree.fromstring(f"<p>{stored}</p>").findtext("mod_time") == "1.000000"
