"""Years of an archive on hosts that come, go and lie, a day at a time, with the server's planning."""

from random import Random

from msgspec import Struct

from musterd.archive import planning
from musterd.archive.durability import CHUNK_BYTES, Code
from musterd.archive.fleet import PROVEN_AFTER, RECENT
from musterd.archive.planning import Candidate, Copy, Stripe
from musterd.clock import DAY
from musterd.host_files.rules import SILENT, UNFINISHED
from musterd.host_files.transfers import ARCHIVE_EXPIRY
from musterd.model.transfers import Purpose, State
from musterd.settings.archive import ArchiveSettings

CALLS_A_DAY = 0.8
"""The chance that a host which has not left is online on a day."""
SHARES_A_USER = 0.2
"""The chance that a new host belongs to the user of another."""


class ArchiveFleet(Struct, frozen=True):
    hosts: int = 1000
    mean_life_days: float = 100.0
    liars: float = 0.05
    """They claim every chunk that they were sent. Half send rubbish when asked, and half send nothing."""


class Outcome(Struct):
    lost_stripes: int = 0
    least_margin: int = 2**31
    """The fewest chunks to spare that any stripe truly had, on live and honest hosts or on the server."""
    stored: float = 0.0
    """Mean chunks on live hosts for each chunk of data."""
    repair_chunks: int = 0
    """Fetched and sent, after the first placement."""
    audit_chunks: int = 0


class _Host(Struct, eq=False):
    id: int
    user: int
    joined: float
    leaves: float
    lies: bool
    seen_at: float
    audit_at: float
    distrusted_until: float = 0.0
    chunks: list[tuple[Stripe, Copy]] = []


class ArchiveSimulation:
    def __init__(self, fleet: ArchiveFleet, code: Code, stripes: int, seed: int) -> None:
        self._fleet, self._rng, self._settings = fleet, Random(seed), ArchiveSettings()
        self._now, self.outcome = 0.0, Outcome()
        self._hosts: list[_Host] = []
        self._live: list[_Host] = []
        for _ in range(fleet.hosts):
            self._live.append(self._new_host(-self._rng.expovariate(1 / fleet.mean_life_days) * DAY))
        self._stripes = [
            Stripe(code=code, chunk_bytes=CHUNK_BYTES, on_server=set(range(code.needed)))
            for _ in range(stripes)
        ]
        self._just_left: list[_Host] = []
        self._audits: set[tuple[int, int, int]] = set()

    def _new_host(self, joined: float) -> _Host:
        rng, number = self._rng, len(self._hosts)
        user = rng.choice(self._live).user if self._live and rng.random() < SHARES_A_USER else number
        leaves = self._now + rng.expovariate(1 / self._fleet.mean_life_days) * DAY
        audit_at = planning.next_audit(self._now, self._settings.archive_audit_days, rng)
        self._hosts.append(
            _Host(number, user, joined, leaves, rng.random() < self._fleet.liars, self._now, audit_at)
        )
        return self._hosts[-1]

    def run(self, days: int) -> Outcome:
        outcome, code = self.outcome, self._stripes[0].code
        data = code.needed * len(self._stripes)
        outcome.repair_chunks = -code.chunks * len(self._stripes)
        for _ in range(days):
            self._now += DAY
            self._call()
            candidates = [
                Candidate(
                    host.id,
                    host.user,
                    self._settings.archive_host_gb * 1e9,
                    self._now - host.joined > PROVEN_AFTER,
                )
                for host in self._recent()
            ]
            for stripe in self._stripes:
                self._tend(stripe, candidates)
            for stripe in list(self._stripes):
                live = [copy for copy in stripe.copies if self._hosts[copy.host].leaves > self._now]
                true = stripe.on_server | {copy.number for copy in live if not self._hosts[copy.host].lies}
                outcome.stored += len(live) / data / days
                if self._now > 10 * DAY:  # before that, the server's copy is all there is
                    outcome.least_margin = min(outcome.least_margin, len(true) - code.needed)
                if len(true) < code.needed:
                    outcome.lost_stripes += 1
                    self._stripes = [each for each in self._stripes if each is not stripe]
        return outcome

    def _recent(self) -> list[_Host]:
        """Also those that have just left, since the server cannot know that."""
        hosts = self._live + self._just_left
        return [
            host for host in hosts if self._now - host.seen_at < RECENT and host.distrusted_until <= self._now
        ]

    def _call(self) -> None:
        now, rng = self._now, self._rng
        self._just_left = [host for host in self._live if host.leaves <= now]
        self._live = [host if host.leaves > now else self._new_host(now) for host in self._live]
        for host in self._live:
            if rng.random() < CALLS_A_DAY:
                host.seen_at = now
                if host.audit_at <= now:
                    host.audit_at = planning.next_audit(now, self._settings.archive_audit_days, rng)
                    if host.chunks:
                        stripe, copy = rng.choice(host.chunks)
                        stripe.fetching[host.id, copy.number] = now
                        self._audits.add((id(stripe), host.id, copy.number))

    def _tend(self, stripe: Stripe, candidates: list[Candidate]) -> None:
        now, silence = self._now, self._settings.archive_silent_days * DAY
        stripe.failed_hosts.clear()
        self._finish_puts(stripe)
        self._finish_gets(stripe)
        # The server goes on asking hosts that are long gone, at no cost but the simulation's time.
        stripe.copies = [copy for copy in stripe.copies if now - self._hosts[copy.host].seen_at < 3 * silence]
        for copy in stripe.copies:
            host = self._hosts[copy.host]
            copy.seen_at, copy.is_sound = (
                host.seen_at,
                now - host.seen_at <= silence and host.distrusted_until <= now,
            )
        plan = planning.plan_stripe(stripe, candidates, now, self._rng, may_transfer=True)
        if not stripe.is_gathering:
            stripe.fetching = {
                key: at for key, at in stripe.fetching.items() if (id(stripe), *key) in self._audits
            }
        stripe.fetching |= {(copy.host, copy.number): now for copy in plan.fetch}
        stripe.sending += [Copy(number, to.host, to.user, seen_at=now) for number, to in plan.place]
        stripe.on_server -= plan.discard

    def _finish_puts(self, stripe: Stripe) -> None:
        waiting = []
        for copy in stripe.sending:
            host = self._hosts[copy.host]
            if host.seen_at == self._now:
                self.outcome.repair_chunks += 1
                stripe.copies.append(copy)
                host.chunks.append((stripe, copy))
            elif self._now - copy.seen_at < ARCHIVE_EXPIRY:
                waiting.append(copy)
            else:
                stripe.failed_hosts.add(host.id)
        stripe.sending = waiting

    def _finish_gets(self, stripe: Stripe) -> None:
        now = self._now
        for (host_id, number), asked_at in list(stripe.fetching.items()):
            host, key = self._hosts[host_id], (id(stripe), host_id, number)
            stalls = host.lies and host.id % 2
            if host.seen_at == now > asked_at and not stalls:
                if key in self._audits:
                    self.outcome.audit_chunks += 1
                else:
                    self.outcome.repair_chunks += 1
                if host.lies:
                    host.distrusted_until = now + planning.DISTRUST_FOR_DAMAGE
                    stripe.copies = [copy for copy in stripe.copies if copy.host != host_id]
                    # The server has the wrong chunk deleted, and audits it no more.
                    host.chunks = [each for each in host.chunks if each[0] is not stripe]
                else:
                    stripe.on_server.add(number)
            elif now - asked_at >= ARCHIVE_EXPIRY:
                stripe.failed_hosts.add(host_id)
                purpose = Purpose.AUDIT if key in self._audits else Purpose.REPAIR
                reason = UNFINISHED if host.seen_at > asked_at else SILENT
                if planning.has_refused(purpose, State.FAILED, reason, host.seen_at, now):
                    host.distrusted_until = now + planning.DISTRUST_FOR_REFUSAL
            else:
                continue
            del stripe.fetching[host_id, number]
            self._audits.discard(key)
