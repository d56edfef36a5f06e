"""What a stripe needs next, and how hosts are audited. The server and the simulator both call it."""

from collections.abc import Iterable, Sequence
from random import Random

from msgspec import Struct

from musterd.archive.durability import Code
from musterd.clock import DAY
from musterd.host_files.rules import GAVE_UP, SILENT, UNFINISHED
from musterd.model.transfers import Purpose, State

SLOW_ANSWER = DAY
"""A host that has not sent a chunk by then is no longer waited for, and another is asked too."""
DISTRUST_FOR_DAMAGE = 365 * DAY
DISTRUST_FOR_REFUSAL = 30 * DAY


class Copy(Struct, gc=False):
    """A chunk that a host says it has, or is being sent."""

    number: int
    host: int
    user: int
    is_sound: bool = True
    """False if the host is silent, distrusted or leaving. It is then only a last resort."""
    is_leaving: bool = False
    seen_at: float = 0.0


class Candidate(Struct, gc=False):
    """A host that may be given chunks."""

    host: int
    user: int
    room: float
    is_proven: bool = True
    """Many hosts leave in their first days, so those come last."""


class Stripe(Struct, kw_only=True):
    code: Code
    chunk_bytes: int
    is_kept: bool = False
    """The server is to keep its own copy."""
    is_wanted: bool = False
    on_server: set[int] = set()
    copies: list[Copy] = []
    sending: list[Copy] = []
    fetching: dict[tuple[int, int], float] = {}
    """When each chunk was asked for, by host and number."""
    failed_hosts: set[int] = set()
    """Whose transfer of it has failed lately."""

    @property
    def sound(self) -> int:
        return len(_counted(self.copies))

    @property
    def is_whole_on_server(self) -> bool:
        return len(self.on_server) >= self.code.needed

    @property
    def is_durable(self) -> bool:
        """Without the server's copy."""
        return self.sound > self.code.repair_at

    @property
    def needs_copy(self) -> bool:
        """The server should have it whole."""
        return self.is_kept or self.is_wanted or not self.is_durable

    @property
    def is_gathering(self) -> bool:
        return not self.is_whole_on_server and self.needs_copy

    @property
    def margin(self) -> int:
        """Counting the server's chunks too. Below 0, it needs last resorts."""
        return len(self.on_server | _counted(self.copies).keys()) - self.code.needed

    @property
    def is_lost(self) -> bool:
        return len(self.on_server | {copy.number for copy in self.copies}) < self.code.needed

    @property
    def missing(self) -> list[int]:
        """The chunks to place, first those of which there is no copy at all."""
        placed, anywhere = _counted([*self.copies, *self.sending]), {copy.number for copy in self.copies}
        return sorted(set(range(self.code.chunks)) - placed.keys(), key=lambda n: (n in anywhere, n))


class Plan(Struct):
    fetch: list[Copy] = []
    place: list[tuple[int, Candidate]] = []
    discard: set[int] = set()
    """From the server."""
    delete: list[Copy] = []
    """From hosts that want their space back."""


def _counted(copies: Iterable[Copy]) -> dict[int, int]:
    """The user of each chunk that counts. One user counts once, however many hosts they have."""
    users: dict[int, int] = {}
    seen = set()
    for copy in copies:
        if copy.is_sound and copy.number not in users and copy.user not in seen:
            users[copy.number] = copy.user
            seen.add(copy.user)
    return users


def plan_stripe(
    stripe: Stripe, candidates: Sequence[Candidate], now: float, rng: Random, *, may_transfer: bool
) -> Plan:
    """Without `may_transfer`, only a retrieval moves chunks. Candidates that get one lose that much room."""
    plan, code, needs_copy = Plan(), stripe.code, stripe.needs_copy
    if stripe.is_whole_on_server:
        if may_transfer:
            plan.place = _place(stripe, candidates, rng)
    elif stripe.is_wanted or (needs_copy and may_transfer):
        plan.fetch = _sources(stripe, now)
    plan.discard = set(sorted(stripe.on_server)[code.needed if needs_copy else 0 :])
    leaving = [copy for copy in stripe.copies if copy.is_leaving]
    if leaving and (stripe.is_durable or (stripe.is_kept and stripe.is_whole_on_server)):
        plan.delete = leaving
    return plan


def _sources(stripe: Stripe, now: float) -> list[Copy]:
    """A retrieval asks every host, for speed. A repair asks a few more than it needs."""
    coming = {n for (_, n), asked_at in stripe.fetching.items() if now - asked_at < SLOW_ANSWER}
    lacking = stripe.code.needed - len(stripe.on_server)
    wanted = stripe.code.chunks if stripe.is_wanted else lacking + lacking // 10 - len(coming)
    chosen: dict[int, Copy] = {}
    for copy in sorted(stripe.copies, key=lambda copy: (not copy.is_sound, -copy.seen_at)):
        if len(chosen) >= wanted:
            break
        is_asked = (copy.host, copy.number) in stripe.fetching or copy.host in stripe.failed_hosts
        if not (is_asked or copy.number in coming or copy.number in stripe.on_server):
            chosen.setdefault(copy.number, copy)
    return list(chosen.values())


def _place(stripe: Stripe, candidates: Sequence[Candidate], rng: Random) -> list[tuple[int, Candidate]]:
    missing, placed = stripe.missing[::-1], []
    if missing:
        users = {copy.user for copy in (*stripe.copies, *stripe.sending) if copy.is_sound}
        hosts = stripe.failed_hosts | {copy.host for copy in stripe.copies}
        for each in sorted(rng.sample(candidates, len(candidates)), key=lambda each: not each.is_proven):
            if each.user not in users and each.host not in hosts and each.room >= stripe.chunk_bytes:
                users.add(each.user)
                each.room -= stripe.chunk_bytes
                placed.append((missing.pop(), each))
                if not missing:
                    break
    return placed


def next_audit(now: float, mean_days: float, rng: Random) -> float:
    """At random, so that a host cannot prepare."""
    return now + rng.uniform(0, 2 * mean_days * DAY)


def has_refused(purpose: Purpose, state: State, reason: str, seen_at: float, now: float) -> bool:
    """Whether a get that ended this way counts against its host, which last called at `seen_at`.

    A host cannot get out of an audit by hiding the chunk, or by staying away once it has been asked.
    """
    is_calling = now - seen_at < DAY
    if purpose == Purpose.AUDIT and state == State.FAILED:
        return is_calling or reason != SILENT
    return is_calling and reason in (GAVE_UP, UNFINISHED)
