"""How often hosts are told to call."""

from math import inf

from musterd.settings.dispatch import DispatchSettings

SHORTEST = 3.0  # a client looks at its timers every 5 s, and this is due at the next look
MOST_STRETCH = 10.0


def poll_interval(hosts: float, polls_per_second: float, load: float) -> float:
    """`load` is the share of the time that a worker is busy. Past a half, polls give way."""
    stretch = 1 / min(1, max(1 / MOST_STRETCH, 2 * (1 - load)))
    return max(SHORTEST, hosts / polls_per_second) * stretch


def longest_absence(settings: DispatchSettings, hosts: int) -> float:
    """How long a host that is on and wants work may stay away, however busy the workers are."""
    if settings.next_rpc_delay:
        interval = max(settings.next_rpc_delay, SHORTEST * MOST_STRETCH)
    elif settings.max_polls_per_second:
        interval = poll_interval(hosts, settings.max_polls_per_second, load=1.0)
    else:
        return inf
    return interval + settings.min_sendwork_interval
