"""The example systemd unit."""

import configparser
from pathlib import Path

from musterd.db.embedded import WAIT_SECONDS
from musterd.server.children import STOP_SECONDS

UNIT = Path(__file__).parents[2] / "examples/deploy/musterd.service"


def test_the_unit_leaves_the_home_readable_and_time_for_a_clean_stop():
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(UNIT)
    assert unit["Service"]["ProtectHome"] == "read-only"
    assert unit["Service"].getint("TimeoutStopSec") >= STOP_SECONDS + WAIT_SECONDS
