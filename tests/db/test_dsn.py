"""Connection strings as providers give them, and the real PgBouncer."""

import asyncio
import os
import socket
import ssl
import subprocess
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from musterd.db.connections import check_database, connect_to
from musterd.db.dsn import parse_dsn
from musterd.errors import MusterdError
from musterd.settings.loader import load_settings
from tests.support.catalog import add_app, add_jobs
from tests.support.commands import wait_for
from tests.support.links import Link
from tests.support.programs import free_port, is_listening, require, running
from tests.support.web import new_host

PASSWORD = "a+b c"


@pytest.fixture
async def link(project):
    async with Link(project.settings.server.database) as link:
        yield link


@asynccontextmanager
async def pgbouncer(link, **settings):
    """Yields a DSN without parameters, and the certificate of 127.0.0.1."""
    program, port, url = require("pgbouncer", "pgbouncer"), free_port(), urlsplit(link.dsn)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
        request += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
        subprocess.run([require("openssl", "openssl"), *request.split()], cwd=folder, check=True)
        (folder / "users").write_text(f'"{url.username}" "{PASSWORD}"\n')
        settings |= {
            "listen_addr": "127.0.0.1",
            "listen_port": port,
            "unix_socket_dir": "",
            "auth_type": "scram-sha-256",
            "auth_file": folder / "users",
            "client_tls_sslmode": "allow",
            "client_tls_key_file": folder / "key.pem",
            "client_tls_cert_file": folder / "cert.pem",
        }
        lines = "".join(f"{name} = {value}\n" for name, value in settings.items())
        target = f"jobs = host=127.0.0.1 port={link.port} dbname={url.path[1:]}"
        (folder / "ini").write_text(f"[databases]\n{target}\n[pgbouncer]\n{lines}")
        for path in (folder, *folder.iterdir()):
            path.chmod(0o755)
        with running(program, "-q", *(("-u", "nobody") if os.geteuid() == 0 else ()), folder / "ini"):
            wait_for(lambda: is_listening(port))
            yield f"postgresql://{url.username}:a+b%20c@127.0.0.1:{port}/jobs", folder / "cert.pem"


async def test_a_project_is_served_through_pgbouncer_in_session_mode(link, connection, serve):
    await add_jobs(connection, await add_app(connection), now=1e10)
    async with pgbouncer(link, pool_mode="session") as (dsn, _):
        async with connect_to(f"{dsn}?work_mem=7MB") as pooled:
            names = ["jit", "default_transaction_isolation", "work_mem", "application_name"]
            values = [await pooled.fetchval(f"SHOW {name}") for name in names]
            assert values == ["off", "read committed", "7MB", "musterd"]
        server = await asyncio.to_thread(serve, "--database", dsn)
        host = await new_host(server, connection, "a@example.org")
        [task] = (await host.call(1)).results
        assert (await host.call(0, [task.name])).acked == [task.name]
        await asyncio.to_thread(server.stop)
        assert "ERROR" not in server.log


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"pool_mode": "transaction"}, "set pool_mode = session"),
        ({"pool_mode": "statement"}, "set pool_mode = session"),
        ({"pool_mode": "session", "default_pool_size": 1}, "raise its pool size"),
    ],
)
async def test_a_pooler_that_cannot_work_is_named(link, settings, message):
    async with pgbouncer(link, **settings) as (dsn, _):
        with pytest.raises(MusterdError, match=message):
            await check_database(f"{dsn}?connect_timeout=3")


async def test_channel_binding_asks_for_a_verified_certificate(link, monkeypatch, tmp_path):
    async with pgbouncer(link) as (dsn, certificate):
        await check_database(f"{dsn}?sslmode=require&channel_binding=prefer")
        strict = f"{dsn}?sslmode=require&channel_binding=require"
        with pytest.raises(MusterdError, match=r"cannot be verified, as channel_binding.*sslrootcert"):
            await check_database(strict)
        await check_database(f"{strict}&sslrootcert={certificate}")
        with monkeypatch.context() as patch:
            patch.setenv("PGSSLROOTCERT", str(certificate))
            await check_database(f"{strict}&connect_timeout=31")  # each DSN is parsed once
        with monkeypatch.context() as patch:
            patch.setenv("HOME", str(tmp_path))
            (tmp_path / ".postgresql").mkdir()
            (tmp_path / ".postgresql/root.crt").symlink_to(certificate)
            await check_database(f"{strict}&connect_timeout=32")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert ssl.get_default_verify_paths().cafile == str(certificate)
        await check_database(f"{strict}&connect_timeout=30")
        await check_database(f"{dsn}?sslrootcert=system")


async def test_libpqs_parameters_are_taken_and_have_their_effect(link):
    parameters = (
        "connect_timeout=10&channel_binding=disable&keepalives=1&keepalives_idle=41&keepalives_interval=7"
        "&keepalives_count=4&tcp_user_timeout=50000&gssencmode=disable&target_session_attrs=read-write"
        "&load_balance_hosts=disable&sslcompression=0&sslsni=1&client_encoding=LATIN1&sslpassword="
        "&fallback_application_name=x&application_name=it's%5C&options=-c%20work_mem%3D5MB"
    )
    async with connect_to(f"{link.dsn}&{parameters}") as connection:
        names = ["application_name", "work_mem", "client_encoding"]
        assert [await connection.fetchval(f"SHOW {name}") for name in names] == ["it's\\", "5MB", "UTF8"]
        own = connection._transport.get_extra_info("socket")
        assert own.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        assert own.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL) == 7


async def test_keywords_and_values_are_a_dsn_too(link):
    async with pgbouncer(link) as (dsn, _):
        url = urlsplit(dsn)
        text = (
            f"host=127.0.0.1,127.0.0.1 port = {url.port} dbname=jobs user={url.username} password='a+b\\ c'"
        )
        await check_database(load_settings(None, [f"database={text}"]).server.database)
        await check_database(f"postgresql://127.0.0.1:{url.port}/jobs?user={url.username}&password=a+b%20c")


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ("connect_timeout=soon", "connect_timeout must be a whole number"),
        ("gssencmode=require", "cannot enforce the DSN's gssencmode"),
        ("conect_timeout=5", 'unrecognized configuration parameter "conect_timeout"'),
        ("sslmode=required", "`sslmode` parameter must be one of"),
        ("sslmode=verify-full", r"root\.crt\" does not exist"),
        ("sslmode=require&sslrootcert=/no/ca.pem", r"/no/ca\.pem: No such file"),
    ],
)
async def test_a_bad_parameter_is_named(link, parameters, message, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(MusterdError, match=message):
        await check_database(f"{link.dsn}&{parameters}")


def test_jdbcs_ssl_switch_requires_tls():
    assert parse_dsn("postgres://db/jobs?ssl=true").servers == ["postgres://db/jobs?sslmode=require"]


@pytest.mark.parametrize("sslmode", ["prefer", "disable"])
async def test_a_home_that_cannot_be_entered_is_named(link, monkeypatch, sslmode):
    """As under ProtectHome=yes."""
    async with pgbouncer(link) as (dsn, _):
        dsn = f"{dsn.replace(':a+b%20c', '')}?sslmode={sslmode}"
        with tempfile.TemporaryDirectory() as home:
            monkeypatch.setenv("HOME", home)
            Path(home, ".pgpass").write_text(f"*:*:*:*:{PASSWORD}\n")
            Path(home, ".pgpass").chmod(0o600)
            await check_database(dsn)
            os.chmod(home, 0)
            user = os.geteuid()
            os.seteuid(user or 65534)
            try:
                with pytest.raises(MusterdError, match=rf"{home}/\.p.*ProtectHome=read-only"):
                    await check_database(dsn)
            finally:
                os.seteuid(user)
                os.chmod(home, 0o700)
