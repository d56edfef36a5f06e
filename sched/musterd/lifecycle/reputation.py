"""A host's record with an app version: its daily quota, its streak and its means."""

from musterd.protocol.tasks import TrackRecord, VersionRecord

TRUSTED_STREAK = 10
OUTLIER_FACTOR = 10.0
"""No sample counts as further than this from the mean so far."""

_HOST_WINDOW = (20, 0.01)  # a plain mean of so many samples, then this weight for each
_VERSION_WINDOW = (100, 0.001)
_LEAST_RATIO, _GREATEST_RATIO = 1e-4, 1e4


def _next_mean(mean: float, samples: int, sample: float, window: tuple[int, float]) -> float:
    if mean <= 0:
        return sample
    if sample > mean * OUTLIER_FACTOR:
        sample = mean * OUTLIER_FACTOR
    elif sample * OUTLIER_FACTOR < mean:
        sample = mean / OUTLIER_FACTOR
    return mean + (sample - mean) * (1 / (samples + 1) if samples < window[0] else window[1])


def note_success(record: TrackRecord, full_quota: int) -> None:
    if 0 < record.quota < full_quota:
        record.quota = min(2 * record.quota, full_quota)


def note_failure(record: TrackRecord, full_quota: int) -> None:
    record.streak = 0
    if full_quota:
        record.quota = max(1, min(record.quota or full_quota, full_quota) - 1)


def note_valid(record: TrackRecord, full_quota: int, *, on_trust: bool) -> None:
    if not on_trust:
        record.streak += 1
    if full_quota:
        record.quota = (record.quota or full_quota) + 1


def note_invalid(record: TrackRecord, full_quota: int) -> None:
    """It counts as a failure, and takes back the doubling that its report brought."""
    if full_quota:
        record.quota = max(1, min(record.quota or full_quota, full_quota) // 2)
    note_failure(record, full_quota)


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


def trust(record: TrackRecord) -> float:
    """The chance that a result of this host is accepted with no second opinion."""
    return 1 - 1 / record.streak if record.streak >= TRUSTED_STREAK else 0.0
