"""BOINC's remote job submission, called as its bindings call it."""

import hashlib
import io
import zipfile

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from lxml import etree

from musterd.accounts.submitters import add_submitter
from musterd.accounts.users import create_account
from musterd.clock import DAY
from musterd.model.jobs import OutputFile, Target
from musterd.model.tasks import Outcome
from musterd.project.keys import Keys
from musterd.results.cancel import fail_jobs
from musterd.web.portals import calls
from musterd.web.routes import portals
from musterd.web.services import SERVICES, Services
from tests.support.catalog import add_app

LARGE = bytes(range(256)) * 1000
INPUT = """<input_template><file_info/><workunit><file_ref><open_name>in</open_name></file_ref>
<rsc_fpops_est>5e9</rsc_fpops_est><min_quorum>1</min_quorum></workunit></input_template>"""
OUTPUT = """<output_template><file_info><name><OUTFILE_0/>.txt</name><max_nbytes>1e6</max_nbytes></file_info>
<result><file_ref><file_name><OUTFILE_0/>.txt</file_name><open_name>out</open_name></file_ref></result>
</output_template>"""


def tags(**values):
    return "".join(f"<{tag}>{value}</{tag}>" for tag, value in values.items())


def job(mode="inline", source="text", **values):
    return tags(job=tags(**values, input_file=tags(mode=mode, source=source)))


class Portal:
    def __init__(self, http, key):
        self.http, self.key = http, key

    async def __call__(self, operation, body="", files=None, **values):
        request = tags(**{operation: tags(authenticator=self.key, **values) + body})
        form = {"request": request}
        if files is not None:
            form = aiohttp.FormData(form, default_to_multipart=True)
            for number, content in enumerate(files):
                form.add_field(f"file_{number}", io.BytesIO(content), filename="any")
        page = "job_file" if operation.endswith("_files") else "submit_rpc_handler"
        async with self.http.post(f"/{page}.php", data=form) as reply:
            assert reply.status == 200
            return etree.fromstring(await reply.read())

    async def error(self, *arguments, **values):
        return (await self(*arguments, **values)).findtext("error/error_msg")

    async def submit(self, *jobs, **values):
        reply = await self("submit_batch", batch=tags(app_name="sim", **values) + "".join(jobs))
        return reply.findtext("error/error_msg") or int(reply.findtext("batch_id"))

    async def download(self, cmd, subject, **query):
        signed = self.key if subject is None else hashlib.md5(f"{self.key}{subject}".encode()).hexdigest()
        async with self.http.get(
            "/get_output.php", params={"cmd": cmd, "auth_str": signed, **query}
        ) as reply:
            return await reply.read()


@pytest.fixture
async def http(project, pool, backend, connection):
    await add_app(connection, name="sim", outputs=(OutputFile(open_name="out"),))
    (project.folder / "templates").mkdir()
    (project.folder / "templates/sim_in").write_text(INPUT)
    (project.folder / "templates/sim_out").write_text(OUTPUT)
    server = web.Application()
    server[SERVICES] = Services(
        project, pool, lambda: backend.now, backend.files, Keys.load(project.keys_folder)
    )
    server.add_routes(portals.routes)
    async with TestClient(TestServer(server)) as client:
        yield client


@pytest.fixture
async def people(http, connection):
    accounts = [
        await create_account(connection, f"{name}@example.org", now=0) for name in ("ann", "bo", "cy")
    ]
    for account, owner in zip(accounts, ("ann", "bo"), strict=False):
        await add_submitter(connection, account.id, owner, None, False)
    return [Portal(http, account.authenticator) for account in accounts]


async def test_a_batch_from_upload_to_retirement(people, backend, stored_jobs, connection):
    ann = people[0]
    names = tags(phys_name="small") + tags(phys_name="large")
    assert (await ann("query_files", names)).xpath("absent_files/file/text()") == ["0", "1"]
    assert (await ann("upload_files", names, [b"tiny", LARGE])).find("success") is not None
    assert not (await ann("query_files", names)).xpath("absent_files/file")
    name = "ann: R&amp;D"
    batch = int(
        (await ann("create_batch", app_name="sim", batch_name=name, expire_time=5)).findtext("batch_id")
    )
    assert (await ann("query_batch", batch_id=batch)).findtext("state") == "0"
    remote = tags(mode="remote", url="http://files.example/a", nbytes="3.000000", md5="a" * 32)
    jobs = (
        job("local_staged", "small", name="a(1)", command_line="-n 1 &amp; 2"),
        job("local_staged", "large", name="b", output_template=OUTPUT[17:-18].replace(">out<", ">own<")),
        job(source=" as typed\n", name="c"),
        tags(job=tags(name="d", input_file=remote)),
    )
    assert (
        await ann.submit(*jobs, batch_id=batch, job_params=tags(delay_bound=600, rsc_disk_bound=0)) == batch
    )
    assert "not an empty batch" in await ann.submit(job(), batch_id=batch)
    stored = await stored_jobs()
    assert [(one.inputs[0].open_name, one.inputs[0].nbytes) for one in stored.values()] == [
        ("in", nbytes) for nbytes in (4, len(LARGE), 10, 3)
    ]
    first = stored["a(1)"]
    assert (first.args, first.owner, first.deadline, first.fpops) == ("-n 1 & 2", "ann", 600, 5e9)
    assert stored["b"].outputs[0].open_name == "own"

    [host] = await backend.add_hosts(1)
    await backend.run(1, host, b"one")
    await backend.run(2, host, LARGE)
    await backend.run(3, host, outcome=Outcome.ERROR)
    assert (await ann("query_batch2", batch_name=name)).xpath("job/status/text()") == [
        *("DONE", "DONE", "IN_PROGRESS", "UNSENT")
    ]
    await ann("abort_jobs", job_name="c")
    await backend.send(4, host)
    reply = await ann("query_batch", batch_id=batch, get_job_details=1, get_cpu_time=1)
    assert reply.xpath("job/status/text()") == ["done", "done", "error", "in_progress"]
    shown = {"state": "1", "njobs": "4", "nerror_jobs": "1", "fraction_done": "0.75", "name": "ann: R&D"}
    assert {tag: reply.findtext(tag) for tag in shown} == shown
    assert float(reply.findtext("credit_canonical")) > 0
    [instance] = await ann("query_job", job_id=1)
    assert instance.findtext("id") == reply.findtext("job/canonical_instance_id")
    assert (instance.findtext("state"), instance.findtext("outfile/size")) == ("Completed and validated", "3")
    await connection.execute("UPDATE task SET stderr = E'a\\n<b>\\x01'")
    [ended] = await ann("query_completed_job", job_name="c")
    assert [ended.findtext(tag) for tag in ("error_mask", "error_resultid", "stderr_out")] == [
        "16",
        "3000",
        "a\n<b>?",
    ]

    task = instance.findtext("name")
    assert await ann.download("result_file", task, result_name=task, file_num=0) == b"one"
    assert await ann.download("workunit_file", None, wu_name="b", file_num=0) == LARGE
    assert (await ann.download("workunit_file", None, wu_name="b", file_num=1)).startswith(b"ERROR: ")
    archive = zipfile.ZipFile(io.BytesIO(await ann.download("batch_files", batch, batch_id=batch)))
    assert {one: archive.read(one) for one in archive.namelist()} == {
        "a(1)_0_r1_0.txt": b"one",
        "b_0_r2_0.txt": LARGE,
    }
    archive = zipfile.ZipFile(io.BytesIO(await ann.download("workunit_files", 2, wu_id=2)))
    assert archive.namelist() == ["b_0_r2_0.txt"]

    await ann("abort_jobs", job_name="d")
    await ann("set_expire_time", batch_id=batch, expire_time=9)
    [listed] = await ann("query_batches")
    assert (listed.findtext("state"), listed.findtext("expire_time")) == ("2", "9.0")
    await ann("retire_batch", batch_name=name)
    assert len(await ann("query_batches")) == 0
    assert await connection.fetchval("SELECT fetched FROM batch_progress") == 4
    assert not await backend.violations()


async def test_only_allowed_accounts_submit_and_each_sees_its_own(people, backend, musterd, stored_jobs):
    ann, bo, cy = people
    assert (await cy("ping")).findtext("success") == "1"
    assert "musterd submitter add" in await cy.submit(job())
    await ann("upload_files", tags(phys_name="data"), [b"secret"])
    batch = await ann.submit(job(name="j"))
    await backend.run(1, *await backend.add_hosts(1), b"one")
    for operation in "query_batch", "abort_batch", "retire_batch", "set_expire_time":
        assert "you have no batch" in await bo.error(operation, batch_id=batch)
    for operation in "query_job", "query_completed_job", "abort_jobs":
        assert "you have no job" in await bo.error(operation, job_id=1, job_name="j")
    assert "there is no file data" in await bo.submit(job("local_staged", "data"))
    for download in (
        bo.download("batch_files", batch, batch_id=batch),
        bo.download("workunit_files", 1, wu_id=1),
        bo.download("result_file", "j_0", result_name="j_0", file_num=0),
        bo.download("workunit_file", None, wu_name="j", file_num=0),
    ):
        assert (await download).startswith(b"ERROR: there is no such job")
    assert "musterd owner set ann --max-priority" in await ann.submit(job(priority=1))
    assert "musterd owner set ann --targets" in await ann.submit(job(target_user=2))

    await musterd("submitter", "add", "cy@example.org", "--app", "sim", "--own-hosts")
    assert "may not submit to the app" in await cy.error("create_batch", app_name="other")
    await cy.submit(job(name="private", target_user=1))
    private = (await stored_jobs())["private"]
    assert (private.owner, private.target, private.target_id) == ("user_3", Target.USER, 3)
    await musterd("submitter", "remove", "cy@example.org")
    await musterd("user", "ban", "ann@example.org")
    assert [row["owner"] for row in await musterd.json("submitter", "list")] == ["bo"]
    assert "may submit" in await ann.error("query_batches")
    assert (await ann.download("batch_files", batch, batch_id=batch)).startswith(b"ERROR")


async def test_a_bad_request_names_its_fault_and_changes_nothing(people, http, connection, monkeypatch):
    ann, _, cy = people
    for jobs, values, message in [
        ((job(), job("local", "musterd.toml")), {}, "job 2: a file's mode is"),
        ((job("semilocal", "http://files.example/"),), {}, "reads no path or URL"),
        ((job("local_staged", "../musterd.toml"),), {}, "must be 1 to 255 letters"),
        ((job(),), {"input_template_filename": "../musterd.toml"}, "must be 1 to 255 letters"),
        ((job(), tags(job="")), {}, "takes 1 input files, not 0"),
        ((job(name="x"), job(name="x")), {}, "job 2: there is a job named 'x' already"),
        ((job(rsc_fpops_est="many"),), {}, "job 1: <rsc_fpops_est>: 'many' is not a number"),
        ((job(),), {"batch_id": "1e99"}, "too large"),
        ((job(command_line="a & b"),), {}, "not well-formed"),
        ((), {}, "no jobs"),
    ]:
        assert message in await ann.submit(*jobs, **values)
    await ann("upload_files", tags(phys_name="one"), [b"1"])
    two = tags(phys_name="two") + tags(phys_name="one")
    assert "another content" in await ann.error("upload_files", two, [b"2", b"other"])
    for files in [b"2"], [b"2", b"1", b"3"]:
        assert "one file for each" in await ann.error("upload_files", two, files)
    assert await connection.fetchval("SELECT array_agg(name) FROM staged_file") == ["one"]
    assert await connection.fetchval("SELECT count(*) FROM remote_batch") == 0
    for body, kind in (b"request=%ff", "text/plain"), (b"", "text/plain"), (b"x", "multipart/form-data"):
        async with http.post("/job_file.php", data=body, headers={"Content-Type": kind}) as reply:
            assert etree.fromstring(await reply.read()).findtext("error/error_num") == "-1"
    monkeypatch.setattr(calls, "MAX_REQUEST_BYTES", 150_000)
    assert "musterd submitter add" in await cy.submit(job(source="x" * 200_000))
    assert "at most 150,000 bytes" in await ann.submit(job(source="x" * 200_000))
    assert isinstance(await ann.submit(job(source="x" * 100_000)), int)


async def test_templates_estimates_and_the_life_of_an_upload(people, http, backend, project, stored_jobs):
    ann = people[0]
    reply = await ann("get_templates", files=[], app_name="sim")
    assert reply.xpath("templates/*//open_name/text()") == ["in", "out"]
    reply = await ann("estimate_batch", batch=tags(app_name="sim") + job() + job(rsc_fpops_est=2e9))
    assert float(reply.findtext("seconds")) == 7
    async with http.session.post(
        f"{http.make_url('/')}/job_file.php", data={"request": "<ping/>"}
    ) as doubled:
        assert b"<success>" in await doubled.read()
    (project.folder / "download").mkdir()
    (project.folder / "download/model").write_text("shared")
    await ann.submit(job("local_staged", "model"), batch_name="run")
    assert (await stored_jobs())["run_0"].inputs[0].nbytes == 6
    await ann("upload_files", tags(phys_name="brief"), [LARGE])
    await ann("upload_files", tags(phys_name="lasting"), [b"2"], delete_time=backend.now + 30 * DAY)
    await backend.settle(8 * DAY)
    reply = await ann("query_files", tags(phys_name="brief") + tags(phys_name="lasting"))
    assert reply.xpath("absent_files/file/text()") == ["0"]


async def test_a_portals_own_template_reaches_nothing_of_others(people, stored_jobs):
    ann, bo, _ = people
    theirs, own = await ann.submit(job()), INPUT[16:-17]
    into_theirs = own.replace("<workunit>", f"<workunit><batch>{theirs}</batch>")
    assert "cannot name a <batch>" in await bo.submit(job(input_template=into_theirs))
    elsewhere = tags(url="http://files.example/", md5_cksum="a" * 32, nbytes=7)
    false_size = own.replace("<file_info/>", tags(file_info=elsewhere))
    await bo.submit(job("local_staged", "data", name="templated", input_template=false_size))
    remote = tags(mode="remote", url="http://files.example/data", nbytes=3, md5="a" * 32)
    await ann.submit(tags(job=tags(name="plain", input_file=remote)))
    stored = await stored_jobs()
    assert [stored[name].inputs[0].name for name in ("templated", "plain")] == [
        f"jf_{'a' * 32}_{nbytes}" for nbytes in (7, 3)
    ]


async def test_a_refusal_names_no_path_of_the_server(people, project):
    ann = people[0]
    (project.folder / "templates/cut").write_text("<workunit><file_ref><open_name>")
    for jobs, values, start in [
        (tags(job=""), {}, "job 1: templates/sim_in takes 1"),
        (job(), {"input_template_filename": "absent"}, "there is no template templates/absent in the"),
        (job(), {"input_template_filename": "cut"}, "templates/cut, line 1"),
    ]:
        message = await ann.submit(jobs, **values)
        assert message.startswith(start) and str(project.folder) not in message


async def test_retiring_covers_jobs_that_ended_twice(people, musterd, connection):
    ann = people[0]
    batch = await ann.submit(job(name="j"))
    await fail_jobs(connection, {1: "it cannot run"}, 0)
    await musterd("retry", "--batch", str(batch))
    await ann("retire_batch", batch_id=batch)
    assert tuple(await connection.fetchrow("SELECT fetched, positions FROM batch_progress")) == (2, 2)
