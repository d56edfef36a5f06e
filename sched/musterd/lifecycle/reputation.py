"""A host's record with an app version: its daily quota, its trust, its strikes and its means."""

from musterd.model.tasks import TrackRecord, VersionRecord

CONFIRMED_FOR_TRUST = 10
CONFIRMED_AFTER_MISMATCH = -20
"""The count's value after a wrong result, or a host that is wrong half the time could reach trust."""
STRIKES_PER_FAILURE = 3
"""A result that waits to be confirmed is one strike."""
STRIKES_TO_DOUBT = 3 * STRIKES_PER_FAILURE
STRIKES_TO_THROTTLE = 20 * STRIKES_PER_FAILURE
UNPROVEN_TASKS, UNPROVEN_PER_PROCESSOR = 20, 2
"""An unvouched host with no streak or confirmed result may hold no more than the larger of these."""
FIRST_PAUSE, LONGEST_PAUSE = 60.0, 3600.0
OUTLIER_FACTOR = 10.0
"""A sample further than this from the current mean is clamped."""

_HOST_WINDOW = (20, 0.01)  # a plain mean of so many samples, then this weight for each
_VERSION_WINDOW = (100, 0.001)
_OUTCOME_WEIGHT = 0.15
_LEAST_RATIO, _GREATEST_RATIO = 1e-4, 1e4


def _next_mean(mean: float, samples: int, sample: float, window: tuple[int, float]) -> float:
    if mean <= 0:
        return sample
    if sample > mean * OUTLIER_FACTOR:
        sample = mean * OUTLIER_FACTOR
    elif sample * OUTLIER_FACTOR < mean:
        sample = mean / OUTLIER_FACTOR
    return mean + (sample - mean) * (1 / (samples + 1) if samples < window[0] else window[1])


def note_failure(record: TrackRecord, full_quota: int) -> None:
    record.streak = 0
    record.failure_rate += _OUTCOME_WEIGHT * (1 - record.failure_rate)
    if full_quota:
        record.quota = max(1, min(record.quota or full_quota, full_quota) - 1)


def note_valid(record: TrackRecord, full_quota: int, reported_at: float, *, compared: bool) -> None:
    """Any valid result wins back lost quota. Only a compared one adds to it, or earns trust."""
    record.streak += 1
    if record.strikes >= STRIKES_TO_THROTTLE:
        record.resume_at = 0.0
    record.strikes = 0
    record.failure_rate *= 1 - _OUTCOME_WEIGHT
    if reported_at > record.succeeded_at:
        record.succeeded_at = reported_at
    if 0 < record.quota < full_quota:
        record.quota = min(2 * record.quota, full_quota)
    if compared:
        record.confirmed += 1
        if full_quota:
            record.quota = (record.quota or full_quota) + 1


def withdraw_trust(record: TrackRecord) -> None:
    """A count below 0, left by a wrong result, stays."""
    record.confirmed = min(record.confirmed, 0)


def note_invalid(record: TrackRecord, full_quota: int) -> None:
    withdraw_trust(record)
    note_failure(record, full_quota)


def note_mismatch(record: TrackRecord, full_quota: int) -> None:
    """For a result that differs from the canonical one. Unlike a failure, that is never the job's fault."""
    if full_quota:
        record.quota = max(1, min(record.quota or full_quota, full_quota) // 2)


def note_turnaround(record: TrackRecord, seconds: float) -> None:
    record.turnaround = _next_mean(record.turnaround, record.turnaround_samples, seconds, _HOST_WINDOW)
    record.turnaround_samples += 1


def note_speed(
    record: TrackRecord, version: VersionRecord, seconds_per_fpop: float, peak_flops: float
) -> None:
    """Learn from a valid task, unless its run time and its host's speed are absurd together."""
    ratio = seconds_per_fpop * peak_flops
    if not _LEAST_RATIO <= ratio <= _GREATEST_RATIO:
        return
    record.seconds_per_fpop = _next_mean(
        record.seconds_per_fpop, record.speed_samples, seconds_per_fpop, _HOST_WINDOW
    )
    record.speed_samples += 1
    version.peak_ratio = _next_mean(version.peak_ratio, version.samples, ratio, _VERSION_WINDOW)
    version.samples += 1


def add_strikes(record: TrackRecord, strikes: int, sent_at: float, now: float) -> None:
    """Once it is throttled, each further task that it is sent in vain doubles its pause."""
    if record.strikes < STRIKES_TO_THROTTLE:
        record.strikes = min(record.strikes + strikes, STRIKES_TO_THROTTLE)
    elif sent_at >= record.resume_at:
        record.strikes = min(record.strikes + 1, 2 * STRIKES_TO_THROTTLE)
    else:
        return
    if (doublings := record.strikes - STRIKES_TO_THROTTLE) >= 0:
        record.resume_at = now + min(FIRST_PAUSE * 2**doublings, LONGEST_PAUSE)


def is_in_doubt(record: TrackRecord) -> bool:
    """What goes wrong on such a host says nothing about a job."""
    return record.strikes >= STRIKES_TO_DOUBT


def is_trusted(record: TrackRecord) -> bool:
    return record.confirmed >= CONFIRMED_FOR_TRUST


def chance_unchecked(confirmed: int) -> float:
    """The chance that a result is accepted without replication, given its host's confirmed results."""
    return 1 - 1 / confirmed if confirmed >= CONFIRMED_FOR_TRUST else 0.0
