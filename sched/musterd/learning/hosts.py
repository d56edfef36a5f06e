"""What a host has shown: its speed, how much of the time it computes, and its chance of returning a task."""

from musterd.clock import DAY, HOUR
from musterd.learning.app_pace import Usual
from musterd.learning.model import USUAL_PROCESSORS
from musterd.learning.run_times import was_cut
from musterd.model.tasks import TrackRecord

REPORT_LAG = HOUR
"""A client may keep a finished task this long before it reports."""
MEMORY = 30 * DAY
"""A host that has had no valid result for so long is taken at its word again, or it might never get one."""

_KEPT = 0.9  # of the sums, at each report
_CLAIM_WEIGHT = 12 * HOUR  # a host's claim counts like this much time in which it held tasks
_MOST_STRETCH = 10.0
_CAUTION, _CAUTION_IF_OFF = 1.1, 0.3
_SPEED_WEIGHT, _MOST_SPEED_STEP = 0.3, 4.0
_MOST_SLOWNESS = 20.0
_NEWCOMER_CHANCE = 0.9
_MOST_DOUBT, _DOUBT_GROWTH = 10.0, 40.0
_DEPENDABLE_CHANCE = 0.8
_TOO_QUICK, _LEAST_TIME_SKIPPED = 10.0, 600.0


def note_success(
    record: TrackRecord,
    sent_at: float,
    ended_at: float,
    elapsed: float,
    wait: float,
    work: float,
    usual: Usual,
) -> None:
    """`work` is the job's fpops over the host's peak FLOPS."""
    _note_pace(record, ended_at - sent_at, elapsed, wait, usual.measured * work, usual.spread)
    if usual.likely:
        _pause_if_false(record, sent_at, ended_at, elapsed, usual.likely * work)


def _note_pace(
    record: TrackRecord, turnaround: float, elapsed: float, wait: float, usual: float, spread: float
) -> None:
    """Learns the host's speed, and how much of the time it computes.

    `wait` is how long the task was to queue on the host. `usual` is how long its batch's jobs take at the
    speed that the host claims, or 0 if that is not known yet. The wider their `spread`, the less one says.
    """
    held = turnaround - wait - REPORT_LAG
    record.computed = _KEPT * record.computed + elapsed
    record.held = _KEPT * record.held + (held if held > elapsed else elapsed)
    if usual and elapsed and not was_cut(elapsed, turnaround):
        step = min(max(elapsed / usual / record.slowness, 1 / _MOST_SPEED_STEP), _MOST_SPEED_STEP)
        moved = record.slowness * (1 + _SPEED_WEIGHT * (step - 1) / (spread * spread))
        record.slowness = min(max(moved, 1 / _MOST_SLOWNESS), _MOST_SLOWNESS)


def _pause_if_false(
    record: TrackRecord, sent_at: float, ended_at: float, elapsed: float, usual: float
) -> None:
    """A host that claims more run time than has passed, and took far less than others, did not run its task.

    It waits about as long as an honest host would have needed. Otherwise it would take every job that
    honest hosts have no room for yet.
    """
    turnaround = ended_at - sent_at
    is_too_quick = usual > max(_TOO_QUICK * turnaround, turnaround + _LEAST_TIME_SKIPPED)
    if is_too_quick and was_cut(elapsed, turnaround):
        record.resume_at = min(max(record.resume_at, ended_at) + usual / USUAL_PROCESSORS, ended_at + DAY)


def stretch(record: TrackRecord, claimed_availability: float, now: float) -> float:
    """How many times longer a host takes than its claimed availability says. Never less than 1."""
    if now - record.succeeded_at > MEMORY:
        return 1.0
    shown = (record.held + _CLAIM_WEIGHT) / (record.computed / claimed_availability + _CLAIM_WEIGHT)
    return 1.0 if shown < 1.0 else shown if shown < _MOST_STRETCH else _MOST_STRETCH


def caution(availability: float) -> float:
    """A run is taken to be this many times longer than expected."""
    return _CAUTION + _CAUTION_IF_OFF * (1.0 - availability)


def chance_of_return(record: TrackRecord) -> float:
    """That its next task comes back in time, with a valid result."""
    return (1.0 - record.failure_rate) * (1.0 if record.succeeded_at else _NEWCOMER_CHANCE)


def doubt(record: TrackRecord) -> float:
    """How many times a host's time counts for the tasks that it will not return. One mishap adds little."""
    risk = 1.0 - chance_of_return(record)
    found = 1.0 + risk + _DOUBT_GROWTH * risk * risk * risk
    return found if found < _MOST_DOUBT else _MOST_DOUBT


def is_proven(record: TrackRecord) -> bool:
    """It has returned a result, which may not be confirmed yet, and seldom fails."""
    return record.computed > 0 and 1.0 - record.failure_rate >= _DEPENDABLE_CHANCE


def is_dependable(record: TrackRecord) -> bool:
    return record.streak > 0 and chance_of_return(record) >= _DEPENDABLE_CHANCE
