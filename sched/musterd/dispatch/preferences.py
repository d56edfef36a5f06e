"""Which copy of a user's global preferences counts: the host's or ours."""

from musterd.boinc.preferences import MAX_PREFERENCES, global_preferences, normalise_preferences
from musterd.boinc.request import Preferences, SchedulerRequest


def settle_preferences(
    request: SchedulerRequest, *, stored: str, venue: str, email_hash: str, weak_key: bool, now: float
) -> tuple[Preferences, str | None, str | None]:
    """What to schedule with, the copy to store, and the copy to send. The copies lack their outer tags."""
    working, offered = request.working_preferences, request.global_preferences
    if working is not None and not stored and not offered:
        return working, None, None
    if len(offered) > MAX_PREFERENCES:
        offered = ""

    ours, theirs = global_preferences(stored, venue), global_preferences(offered, venue)
    our_time, their_time = min(ours.mod_time, now), min(theirs.mod_time, now)
    working_time = 0.0 if working is None else min(working.mod_time, now)
    if working is None:
        working = theirs if offered and their_time >= our_time else ours

    to_store = None
    may_store = not weak_key and request.global_prefs_source_email_hash == email_hash
    if offered and may_store and (their_time > our_time or not stored):
        # A copy dated in the future is newer at every request, so store it only if it says something new.
        repeated = theirs.mod_time > now and normalise_preferences(offered, our_time) == stored
        to_store = None if repeated else normalise_preferences(offered, their_time) or None
    return working, to_store, stored if our_time > max(their_time, working_time) else None
