"""The log lines that the settings `debug` and `debug_hosts` turn on."""

import logging
from typing import get_args

from musterd.boinc.reply import Reply
from musterd.model.jobs import task_name
from musterd.model.version_numbers import dotted
from musterd.scheduler.rpc import Rpc
from musterd.settings.monitoring import MonitoringSettings, Topic

_EVERY_TOPIC = frozenset(get_args(Topic))

log = logging.getLogger(__name__)
log.setLevel(logging.DEBUG)


def _note(topic: Topic, event: str, **fields: object) -> None:
    log.debug(event, extra={"fields": {"topic": topic, **fields}})


class Tracer:
    def __init__(self, settings: MonitoringSettings) -> None:
        self._topics = frozenset(settings.debug)
        self._hosts = frozenset(settings.debug_hosts)

    def answered(self, rpc: Rpc, reply: Reply, answer: str, seconds: float) -> None:
        request, host = rpc.request, rpc.host_id
        topics = _EVERY_TOPIC if host in self._hosts else self._topics
        if "requests" in topics:
            _note(
                "requests",
                "answered",
                host=host,
                answer=answer,
                client=dotted(request.client_version),
                platform=request.platform_name,
                reports=len(request.reports),
                tasks=len(reply.tasks),
                ms=round(seconds * 1000, 1),
            )
        if "reports" in topics:
            acked = set(reply.acks)
            for report in request.reports:
                if report.name in acked:
                    _note("reports", "acknowledged", host=host, task=report.name, exit=report.exit_status)
        if "send" in topics:
            for task in reply.tasks:
                name = task_name(task.job.name.decode(), task.replica)
                _note("send", "sent", host=host, task=name, estimate=round(task.estimate))
            for message in reply.messages:
                _note("send", "told", host=host, cause=message.cause.name.lower(), text=message.text)

    def turned_away(self, answer: str, text: str) -> None:
        if "requests" in self._topics:
            _note("requests", "answered", answer=answer, text=text)

    def batch_ended(self, size: int, seconds: float) -> None:
        if "batches" in self._topics:
            _note("batches", "ran a batch", requests=size, ms=round(seconds * 1000, 1))
