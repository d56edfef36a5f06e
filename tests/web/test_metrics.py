import json
import os
import signal
import time

from musterd.accounts.api_tokens import add_token
from tests.support.catalog import add_app, add_jobs
from tests.support.commands import wait_for
from tests.support.replies import untagged
from tests.support.web import eventually, fetch, new_host, scrape


async def is_ready(server):
    return (await fetch(f"{server.url}readyz")).status == 200


async def test_metrics_sum_the_workers_and_outlast_them_and_the_database(
    project, connection, serve, databases
):
    token = await add_token(connection, "prometheus", None, 0)
    await add_jobs(connection, await add_app(connection), 30, now=time.time())
    server = serve("--workers", 2, "--no-backend")
    await eventually(lambda: is_ready(server))
    host = await new_host(server, connection, "a@example.org")
    for stopped in server.pids("worker"):  # so that the other one must answer
        os.kill(stopped, signal.SIGSTOP)
        try:
            await host.call(3, list(host.held)[:1])
        finally:
            os.kill(stopped, signal.SIGCONT)
    await host.call(1, authenticator="wrong", hostid=0)
    await fetch(f"{server.url}cgi", data=b"nonsense")
    await (await new_host(server, connection, "b@example.org", m_nbytes=1e5)).call(1)

    counters = {
        "tasks_sent_total": 6,
        "reports_acknowledged_total": 1,
        "requests_total served": 3,
        "requests_total refused": 1,
        "requests_total unreadable": 1,
        "nothing_sent_total memory": 1,
        "request_duration_seconds_count": 4,
        "request_duration_seconds_bucket +Inf": 4,
    }
    gauges = {
        "jobs waiting": 24,
        "jobs running": 6,
        "app_tasks app running": 5,
        "queue_tasks default unsent": 24,
    }
    gauges |= {"slots ready": 24, "backend_inbox_tasks": 1, "active_hosts": 2, "database_up": 1}
    found = await scrape(server, token)
    assert {name: found[name] for name in counters | gauges} == counters | gauges
    assert found["request_duration_seconds_sum"] > 0

    for pid in server.pids("worker"):
        os.kill(pid, signal.SIGKILL)
    wait_for(lambda: len(server.pids("worker")) == 4)
    os.kill(server.pids("worker")[-1], signal.SIGSTOP)  # a worker remembers the tokens that it has checked
    try:
        assert (await scrape(server, token)).items() >= counters.items()
        with databases.closed(project.settings.server.database):
            assert (await scrape(server, token)).items() >= (counters | {"database_up": 0}).items()
            assert (await fetch(f"{server.url}healthz")).status == 200
            for path in "metrics", "readyz", "console/", "server_status.php?xml=1":
                answer = await fetch(server.url + path, "unchecked")
                assert (answer.status, "database" in answer.text) == (503, True), path
        await eventually(lambda: is_ready(server))
    finally:
        os.kill(server.pids("worker")[-1], signal.SIGCONT)


async def test_json_logs_follow_a_topic_or_a_host_and_hold_no_secret(connection, serve):
    token = await add_token(connection, "al", "al", 0)
    await add_jobs(connection, await add_app(connection), 2, name="job")
    server = serve("--no-backend", log_format="json", debug="requests", debug_hosts=2)
    hosts = [await new_host(server, connection, f"{name}@example.org") for name in "ab"]
    for host in hosts:
        await host.call(1)
    await hosts[1].call(0, list(hosts[1].held))
    await hosts[1].call(platform_name="odd\x1b[31m")
    assert (await fetch(f"{server.url}metrics")).status == 401
    assert (await fetch(f"{server.url}metrics", token)).status == 403
    server.stop()

    events = [
        json.loads(line) for line in untagged(server.log).splitlines() if not line.startswith("Serving")
    ]
    assert all({"time", "level", "process", "pid", "message"} <= event.keys() for event in events)
    traced = [event for event in events if event["level"] == "debug"]
    assert [
        (event["host"], event["message"], event.get("task") or event.get("cause")) for event in traced
    ] == [
        (1, "answered", None),
        (2, "answered", None),
        (2, "sent", "job_1_0"),
        (2, "answered", None),
        (2, "acknowledged", "job_1_0"),
        (2, "answered", None),
        (2, "told", "platform"),
    ]
    assert not any(secret in server.log for secret in ("\x1b", token, hosts[0].request.authenticator))
