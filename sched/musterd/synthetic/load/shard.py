"""One process's part of the hosts: it makes their calls, and audits the answers."""

import time
from collections import deque
from collections.abc import Iterator
from math import inf
from random import Random
from urllib.parse import urljoin

from musterd.clock import DAY
from musterd.synthetic.fleet import first_of_sets
from musterd.synthetic.load.address import AddressBook
from musterd.synthetic.load.hosts import FixedHost, Host, ModelHost, Site
from musterd.synthetic.load.network import TIMED_OUT, Exchange, Network
from musterd.synthetic.load.pacing import ClosedLoop, OpenLoop, Round, Stampede
from musterd.synthetic.load.plan import TASKS_PER_CALL, Pace, Phase, Plan, Workload
from musterd.synthetic.load.tally import NameRegistry, Tally
from musterd.synthetic.load.transfers import Transfers
from musterd.synthetic.offers import Fate, KnownVersions, Offer, Output
from musterd.synthetic.replies import MalformedReply, SchedulerReply, parse_reply

OUTAGE = DAY
"""How long hosts have computed without contact when a stampede begins."""
_STARTS_PER_POLL = 64
_SWEEP_SECONDS = 0.25
_NONE: frozenset[str] = frozenset()


class _Rpc(Exchange):
    __slots__ = ("due", "host", "reported", "shard")
    due: float
    host: Host
    reported: list[str]
    shard: "Shard"

    def finished(self, error: str) -> None:
        self.shard.answered(self, error)


class Shard:
    def __init__(self, plan: Plan, scheduler_url: str, site_name: str, number: int) -> None:
        self.registry = NameRegistry()
        self._plan, self._number = plan, number
        self._network = Network(AddressBook(plan.allow_remote), plan.timeout, plan.keep_alive)
        self._scheduler = self._network.addresses.locate(scheduler_url)
        self._transfers = Transfers(self._network, lambda: self._tally)
        random = Random(f"{plan.fleet.seed}/{number}")
        output, upload_url = Output(plan.output_bytes), urljoin(scheduler_url, "file_upload_handler")
        self._site = Site(site_name, random, output, TASKS_PER_CALL.get(plan.workload, 0), upload_url)
        self._site.distinct_outputs = plan.distinct_outputs
        self._hosts = deque(self._make_hosts())
        self._clones_tasks: set[str] = set()
        self._sticky: set[tuple[int, str]] = set()
        self._tally = Tally()
        self._pacing = ClosedLoop(self._hosts)
        self._tasks_left = inf

    def _make_hosts(self) -> Iterator[Host]:
        """A ring or a set of clones stays in one process, since its hosts share their state."""
        plan = self._plan
        machines = plan.fleet.machines(plan.hosts)
        firsts, in_sets = first_of_sets(machines), {}
        for serial, machine in enumerate(machines):
            if (first := firsts.get(serial, serial)) % plan.processes != self._number:
                continue
            arguments = self._site, machine, serial, plan.keys[serial % len(plan.keys)]
            if serial in firsts:
                in_sets[serial] = host = ModelHost(*arguments)
                host.join(in_sets[first])
                yield host
            elif plan.workload is Workload.FLEET or machine.group.needs_model_client:
                yield ModelHost(*arguments)
            else:
                yield FixedHost(*arguments)

    def close(self) -> None:
        self._network.close()

    def registered(self) -> int:
        return sum(host.hostid != 0 for host in self._hosts)

    def run(self, phase: Phase) -> Iterator[Tally]:
        """Yields a tally for each tick. The calls under way at the end may finish, within the time-out."""
        network, clock = self._network, time.monotonic
        self._pacing = pacing = self._pace(phase)
        self._tasks_left = phase.max_tasks or inf
        start, cpu = clock(), time.process_time()
        end, next_tick = start + phase.seconds, start + phase.tick
        next_sweep = start + _SWEEP_SECONDS
        while True:
            now = clock()
            due = pacing.next_at(now) if now < end and self._tasks_left > 0 else inf
            if due <= now:
                self._start_calls(now, min(phase.concurrency - len(network.open), _STARTS_PER_POLL))
                due = pacing.next_at(now)
            over = due >= end and not network.busy
            if over:
                self._count_missed(pacing.missed(end), max(now, end))
            if now >= next_sweep:
                network.expire(inf if now > end + self._plan.timeout else now)
                next_sweep = now + _SWEEP_SECONDS
            if over or now >= next_tick:
                tally, self._tally = self._tally, Tally()
                tally.cpu_seconds, cpu = time.process_time() - cpu, time.process_time()
                yield tally
                next_tick += phase.tick
            if over:
                return
            wake = min(next_tick, next_sweep, due if len(network.open) < phase.concurrency else inf)
            network.poll(wake - now if wake > now else 0)

    def _pace(self, phase: Phase) -> ClosedLoop:
        self._site.leaving = phase.pace is Pace.WIND_DOWN
        match phase.pace:
            case Pace.WARM_UP:
                return Round(self._hosts, lambda host: not host.hostid)
            case Pace.WIND_DOWN:
                return Round(self._hosts, lambda host: host.holds_tasks)
            case Pace.CLOSED:
                return ClosedLoop(self._hosts)
            case Pace.OPEN:
                offset = self._number / self._plan.processes / phase.rate
                return OpenLoop(self._hosts, time.monotonic() + offset, phase.rate)
            case Pace.STAMPEDE:
                for host in self._hosts:
                    host.sit_out(OUTAGE)
                return Stampede(self._hosts, time.monotonic(), phase, self._site.random)

    def _count_missed(self, missed: list[tuple[float, int]], now: float) -> None:
        """A call that never started has waited at least until now. Leaving it out would hide a stall."""
        for due, count in missed:
            self._tally.counts.unsent += count
            self._tally.latencies.record(now - due, count)

    def _start_calls(self, now: float, room: int) -> None:
        """Writes all requests before it sends any: system calls in between would empty the CPU's cache."""
        pacing, rpcs = self._pacing, []
        for _ in range(room):
            if (due := pacing.next_at(now)) > now:
                break
            host = pacing.take()
            body, reported = host.request()
            rpcs.append(rpc := _Rpc(self._scheduler, [body]))
            rpc.shard, rpc.host, rpc.reported, rpc.due = self, host, reported, due
        for rpc in rpcs:
            self._network.start(rpc)

    def answered(self, rpc: _Rpc, error: str) -> None:
        now, tally, host = rpc.ended_at, self._tally, rpc.host
        if not error:
            try:
                reply = parse_reply(rpc.body, brief=type(host) is FixedHost and not self._plan.transfers)
            except MalformedReply as malformed:
                error = str(malformed)
        if not error or error is TIMED_OUT:
            tally.latencies.record(now - rpc.due)
        if error:
            tally.counts.errors += 1
            tally.note(f"error: {error}")
            return self._turn_away(host, now, 0.0)
        tally.counts.rpcs += 1
        if reply.raw_messages:
            for message in reply.messages:
                tally.note(f"server: {message.text}")
        if _is_refusal(reply, host):
            tally.counts.refused += 1
            return self._turn_away(host, now, reply.request_delay)
        group = host.known_versions.machine.group
        if group.lose_replies and self._site.random.random() < group.lose_replies:
            tally.counts.lost_replies += 1
            return self._turn_away(host, now, 0.0)
        known_versions = host.known_versions
        offers = self._accept(host, reply, rpc.reported)
        if group.vanish and self._site.random.random() < group.vanish:
            host.start_afresh(host.serial + self._plan.hosts)
        elif offers and self._plan.transfers:
            return self._transfer(host, known_versions, reply, offers)
        return self._pacing.give_back(host, now, not rpc.reported or bool(reply.acks), 0.0)

    def _turn_away(self, host: Host, now: float, delay: float) -> None:
        host.call_failed()
        self._pacing.give_back(host, now, False, delay)

    def _accept(self, host: Host, reply: SchedulerReply, reported: list[str]) -> list[Offer]:
        counts = self._tally.counts
        acked, is_clone = _NONE, host.known_versions.machine.group.clones > 1
        if reported or reply.acks:
            acked = frozenset([ack.name for ack in reply.acks])
            matched = len(acked.intersection(reported))
            counts.reported += len(reported)
            counts.acked += matched
            counts.missing_acks += len(reported) - matched
            counts.stray_acks += len(acked) - matched
        if reply.hostid and host.hostid not in (0, reply.hostid) and not is_clone:
            counts.hostid_changes += 1
        if host.wants_work and not reply.results:
            counts.empty += 1
        offers, refusals = host.receive(reply, acked)
        counts.tasks += len(reply.results)
        self._tasks_left -= len(offers)
        if offers:
            names = [offer.result.name for offer in offers]
            self.registry.record(self._new_to_clones(names) if is_clone else names)
        for refusal in refusals:
            counts.unrunnable += 1
            self._tally.note(f"unrunnable: {refusal.reason}")
        return offers

    def _new_to_clones(self, names: list[str]) -> list[str]:
        """No server can tell clones apart at once, so a task that several get is no fault."""
        new = [name for name in names if name not in self._clones_tasks]
        self._clones_tasks.update(new)
        self._tally.counts.clone_duplicates += len(names) - len(new)
        return new

    def _transfer(
        self, host: Host, old_versions: KnownVersions, reply: SchedulerReply, offers: list[Offer]
    ) -> None:
        files = {file.name: file for file in reply.files}
        wanted, uploads = {}, []
        for offer in offers:
            programs = [] if offer.key in old_versions.versions else offer.version.files
            for ref in programs + offer.workunit.files:
                if ref.file_name in files and (host.serial, ref.file_name) not in self._sticky:
                    wanted[ref.file_name] = files[ref.file_name]
            if offer.fate in (Fate.HONEST, Fate.FORGED):
                output = self._site.output_for(offer)
                output = output.forged_by(host.forger) if offer.fate is Fate.FORGED else output
                uploads += [
                    (files[ref.file_name], output) for ref in offer.result.files if ref.file_name in files
                ]
        self._sticky.update((host.serial, file.name) for file in wanted.values() if file.sticky)
        self._transfers.run(
            list(wanted.values()), uploads, lambda: self._pacing.give_back(host, time.monotonic(), True, 0.0)
        )


def _is_refusal(reply: SchedulerReply, host: Host) -> bool:
    """Whether the server sent the host away without dealing with its request."""
    if reply.project_is_down or not (reply.hostid or host.hostid):
        return True
    return reply.request_delay > 0 and not (reply.userid or reply.hostid or reply.acks or reply.results)
