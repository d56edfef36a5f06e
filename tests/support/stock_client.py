"""Debian's boinc-client, headless and offline.

    with StockClient(tmp_path / "client") as client:
        client.add_account(server.url, key)      # or start() first, then create_account() and attach()
        client.start()
        client.hurry(server.url, until=lambda: jobs_are_done())

Queue the jobs first. A client takes about 10 s to its first task, mostly asleep, so start several at once
and let one run serve many assertions. It fails a test that leaves an element of ours unparsed.
"""

import functools
import os
import re
import secrets
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support.commands import wait_for

LOG_FLAGS = ("sched_op_debug", "unparsed_xml")
_PROJECT_INITIALIZATION = 6  # a reason for an RPC


def require_stock_client():
    if not (shutil.which("boinc") and shutil.which("boinccmd")):
        reason = "the BOINC client is not installed (Debian: apt-get install boinc-client)"
        if os.environ.get("MUSTERD_REQUIRE_TOOLS") == "1":
            pytest.fail(reason)
        pytest.skip(reason)


def elements(**values):
    return "".join(f"<{tag}>{value}</{tag}>\n" for tag, value in values.items())


class StockClient:
    """`options` go into cc_config.xml and `preferences` into global_prefs_override.xml.

    `coprocs` maps the type of each generic coprocessor to its count. `options={"no_info_fetch": 0}`
    lets it fetch projects' notices.
    """

    def __init__(self, folder, *, ncpus=4, coprocs=None, options=None, preferences=None, log_flags=()):
        require_stock_client()
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.process = None
        self._projects = ""
        self._password = secrets.token_hex(8)
        self._write("gui_rpc_auth.cfg", self._password)
        self._write_config(ncpus, coprocs or {}, options or {}, log_flags)
        self._dead_end = socket.socket()  # bound and never listening, so calls to it are refused
        self._dead_end.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{self._dead_end.getsockname()[1]}/"
        urls = elements(network_test_url=url, client_version_check_url=url, client_download_url=url)
        self._write("nvc_config.xml", elements(nvc_config="\n" + urls))
        preferences = {"run_if_user_active": 1, "run_gpu_if_user_active": 1, "run_on_batteries": 1} | {
            "suspend_cpu_usage": 0,
            **(preferences or {}),
        }
        self._write("global_prefs_override.xml", elements(global_preferences="\n" + elements(**preferences)))
        self._write("client.log", "")

    def __enter__(self):
        return self

    def __exit__(self, kind, *exception):
        self.stop()
        self._dead_end.close()
        print(self.log)  # pytest shows it if the test has failed
        assert kind is not None or self.unparsed == []

    def add_account(self, url, key):
        """Before the first `start`: the quickest way to attach, since it skips the master page."""
        account = elements(master_url=url, authenticator=key)
        self._write(f"account_{_escape(url)}.xml", elements(account="\n" + account))
        project = elements(
            master_url=url, scheduler_url=f"{url}cgi", sched_rpc_pending=_PROJECT_INITIALIZATION
        )
        self._projects += elements(project="\n" + project)
        self._write("client_state.xml", elements(client_state="\n" + _identity() + self._projects))

    def add_own_program(self, url, app_name, script, *, version_num=100):
        """Before `start`: makes this an anonymous-platform host with a program for one app."""
        program = self.project_folder(url) / "own_program"
        program.parent.mkdir(parents=True, exist_ok=True)
        program.write_bytes(script if isinstance(script, bytes) else script.encode())
        program.chmod(0o755)
        reference = f"\n{elements(file_name=program.name)}<main_program/>\n"
        version = elements(
            app_name=app_name, version_num=version_num, api_version="7.5.0", file_ref=reference
        )
        info = elements(
            app="\n" + elements(name=app_name),
            file_info=f"\n{elements(name=program.name)}<executable/>\n",
            app_version="\n" + version,
        )
        (program.parent / "app_info.xml").write_text(elements(app_info="\n" + info))

    def start(self, hidden=("docker", "podman")):
        """Returns at once. May be called again after `stop`.

        An 8.2 client has each container engine that is not `hidden` pull an image and run it.
        """
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self._port = probe.getsockname()[1]
        self._log_start = len(self.log)
        flags = ["--allow_multiple_clients", "--gui_rpc_port", str(self._port)]
        direct = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        (self.folder / "hidden").mkdir(exist_ok=True)
        for name in set(hidden) - set(os.listdir(self.folder / "hidden")):
            (self.folder / "hidden" / name).symlink_to(shutil.which("false"))
        direct["PATH"] = f"{self.folder / 'hidden'}:{direct['PATH']}"
        with open(self.folder / "client.log", "ab") as log:
            self.process = subprocess.Popen(
                ["boinc", "--dir", self.folder, *flags], stdout=log, stderr=log, env=direct, cwd=self.folder
            )
        return self

    def stop(self):
        """Kills the client and its tasks, as a power cut would. For a clean exit, call `quit` first."""
        if self.process is not None and self.process.poll() is None:
            tasks = psutil.Process(self.process.pid).children(recursive=True)
            self.process.kill()
            self.process.wait()
            for task in tasks:
                with suppress(psutil.NoSuchProcess):
                    task.kill()

    def quit(self):
        self.command("--quit")
        self.process.wait(90)

    @property
    def boinccmd(self):
        return ["boinccmd", "--host", f"127.0.0.1:{self._port}", "--passwd", self._password]

    def command(self, *arguments):
        """Runs boinccmd and returns all that it printed."""
        self.wait_for_log("Initialization completed", since=self._log_start)
        command = [*self.boinccmd, *arguments]
        result = subprocess.run(command, capture_output=True, errors="replace", timeout=120, cwd=self.folder)
        return result.stdout + result.stderr

    def create_account(self, url, email, password, name):
        return self._key_in(self.command("--create_account", url, email, password, name))

    def lookup_account(self, url, email, password):
        return self._key_in(self.command("--lookup_account", url, email, password))

    def attach(self, url, key):
        self.command("--project_attach", url, key)

    def update(self, url):
        """Makes it call the scheduler now, whatever its back-off."""
        self.command("--project", url, "update")

    def hurry(self, url, until, seconds=120):
        """Presses "update" every two seconds until the condition has a true value, which it returns."""
        pressed = time.monotonic()

        def press_and_check():
            nonlocal pressed
            if time.monotonic() > pressed + 2:
                self.update(url)
                pressed = time.monotonic()
            return until()

        return wait_for(press_and_check, seconds)

    def wait_for_log(self, pattern, *, count=1, since=0, seconds=120):
        """Waits until the regular expression has matched so often, and returns what `re.findall` gives."""

        def matches():
            found = re.findall(pattern, self.log[since:])
            assert len(found) >= count or self.process.poll() is None, "the client has exited"
            return len(found) >= count and found

        return wait_for(matches, seconds)

    @property
    def log(self):
        return (self.folder / "client.log").read_text(errors="replace")

    @property
    def unparsed(self):
        """The log's lines about elements that the client does not know."""
        return [line for line in self.log.splitlines() if "[unparsed_xml]" in line]

    def project_folder(self, url):
        return self.folder / "projects" / _escape(url)

    def last_reply(self, url):
        return (self.folder / f"sched_reply_{_escape(url)}.xml").read_bytes()

    def _write_config(self, ncpus, coprocs, options, log_flags):
        offline = dict.fromkeys(("no_info_fetch", "dont_contact_ref_site", "skip_cpu_benchmarks"), 1)
        lines = elements(**{**offline, "report_results_immediately": 1, "ncpus": ncpus, **options})
        for name, count in coprocs.items():
            numbers = " ".join(map(str, range(count)))
            lines += elements(
                coproc="\n" + elements(type=name, count=count, device_nums=numbers, peak_flops=1e12)
            )
        flags = elements(**dict.fromkeys((*LOG_FLAGS, *log_flags), 1))
        config = elements(options="\n" + lines, log_flags="\n" + flags)
        self._write("cc_config.xml", elements(cc_config="\n" + config))

    def _write(self, name, text):
        (self.folder / name).write_text(text)

    @staticmethod
    def _key_in(output):
        match = re.search(r"account key: (\w+)", output)
        assert match, output
        return match[1]


@functools.cache
def _identity():
    """A client that finds another version in its state file fetches every master page again."""
    version, _, platform = subprocess.check_output(["boinc", "--version"], text=True).strip().partition(" ")
    major, minor, release = version.split(".")
    return elements(
        platform_name=platform,
        core_client_major_version=major,
        core_client_minor_version=minor,
        core_client_release=release,
    )


def _escape(url):
    return re.sub(r"[^A-Za-z0-9._-]", "_", url.partition("://")[2].rstrip("/"))
