from pathlib import Path

import pytest

from musterd.boinc.templates import read_input_template, read_output_template
from musterd.errors import MusterdError
from musterd.model.jobs import OutputFile, Target
from tests.support.catalog import add_app

MD5 = "0123456789abcdef" * 2
INPUT = f"""<?xml version="1.0" encoding="UTF-8"?>
<input_template>
  <file_info><number>0</number><gzip_when_done/></file_info>
  <file_info><physical_name>table</physical_name><sticky/><no_delete/></file_info>
  <file_info><url>https://data.example/</url><md5_cksum>{MD5}</md5_cksum><nbytes>7</nbytes></file_info>
  <workunit>
    <file_ref><file_number>0</file_number><open_name>shared/in</open_name><copy_file/></file_ref>
    <file_ref><open_name>table.bin</open_name></file_ref>
    <file_ref><copy_file>1</copy_file></file_ref>
    <rsc_fpops_est>4e15</rsc_fpops_est> <!-- a week -->
    <min_quorum>2</min_quorum>
  </workunit>
</input_template>
"""
OUTPUT = """<output_template>
  <file_info>
    <name><OUTFILE_0/>.tar</name><generated_locally/><upload_when_present/>
    <max_nbytes>2e6</max_nbytes><url><UPLOAD_URL/></url><gzip_when_done/>
  </file_info>
  <file_info><name><OUTFILE_1/></name><max_nbytes>10</max_nbytes></file_info>
  <result>
    <file_ref><file_name><OUTFILE_1/></file_name><open_name>log</open_name><optional/><no_validate/></file_ref>
    <file_ref><file_name><OUTFILE_0/>.tar</file_name><open_name>a/b.tar</open_name><copy_file/></file_ref>
    <report_immediately/>
  </result>
</output_template>
"""
OUTPUTS = (
    OutputFile(open_name="log", max_nbytes=10, copy=False, optional=True, no_validate=True, name_ending="1"),
    OutputFile(open_name="a/b.tar", max_nbytes=2_000_000, gzip_when_done=True, name_ending="0.tar"),
)


@pytest.fixture
async def app(connection, musterd):
    Path("templates").mkdir()
    for name, content in {
        "templates/sim_in": INPUT,
        "templates/sim_out": OUTPUT,
        "table": "t",
        "one": "1",
    }.items():
        Path(name).write_text(content)
    return await add_app(connection, "sim")


async def test_templates_describe_the_files_and_override_the_flags(musterd, app, stored_jobs, backend):
    await backend.add_hosts(1, team="Blue")
    flags = ("--rsc_fpops_est", "1e9", "-delay_bound", 600, "--command_line", "--fast 1", "--target_team", 1)
    printed = await musterd("create-work", "--appname", "sim", "one", *flags, "far.dat")
    assert printed.out == "workunit name: sim_1_0\n"
    [job] = (await stored_jobs()).values()
    assert [(file.open_name, file.copy, file.sticky, file.urls) for file in job.inputs] == [
        ("shared/in", True, False, ()),
        ("table.bin", False, True, ()),
        ("far.dat", True, False, ("https://data.example/far.dat",)),
    ]
    assert (job.outputs, job.report_immediately, job.args) == (OUTPUTS, True, "--fast 1")
    assert (job.fpops, job.fpops_bound, job.deadline) == (4e15, pytest.approx(24 * 4e15), 600)
    assert (job.quorum, job.replicas, job.target, job.target_id) == (2, 2, Target.TEAM, 1)


async def test_an_ordinary_program_gets_copies_whatever_the_template_says(musterd, app, stored_jobs):
    await musterd("app", "add", "sim", "table")
    await musterd("create-work", "--appname", "sim", "--wu_name", "exact", "one", "far.dat")
    job = (await stored_jobs())["exact"]
    assert all(file.copy for file in job.inputs + job.outputs)


async def test_each_line_of_standard_input_is_a_job(cli, app, connection, stored_jobs, backend):
    await backend.add_hosts(8)
    Path("bare_in").write_text("<workunit>\n<delay_bound>99</delay_bound>\n</workunit>")
    Path("bare_out").write_text("<result>\n</result>")
    lines = (
        f"--command_line '-n 1' --remote_file http://h.example/f 5 {MD5} far.dat --priority 3\r\n\n"
        "--wu_name mine --wu_template bare_in --result_template bare_out --target_host 8\n"
        "one\n"
    )
    words = (
        "create-work",
        "--appname",
        "sim",
        "--wu_name",
        "w",
        "--command_line",
        "-v",
        "--batch",
        7,
        "--stdin",
    )
    assert "line 4: templates/sim_in takes 2 input files, not 1" in cli.refused(*words, input=lines)
    assert await stored_jobs() == {}
    printed = cli(*words, "--continue_on_error", input=lines)
    assert (
        "skipped standard input, line 4" in printed.stderr and "2 jobs as batch 1, batch_7" in printed.stdout
    )
    jobs = await stored_jobs()
    assert (jobs["w_0"].args, jobs["w_0"].inputs[0].name) == ("-v -n 1", f"jf_{MD5}")
    assert (jobs["mine"].deadline, jobs["mine"].outputs, jobs["mine"].target_id) == (99, (), 8)
    assert await connection.fetchval("SELECT array_agg(place ORDER BY id) FROM open_job") == [-3, 0]


BARE = ("create-work", "--appname", "sim", "--wu_template", "bare_in")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--hr_class 385", {"hr_class": 0}),
        ("--sub_appname Docking", {"sub_appname": "Docking"}),
        ("--batch 4711", {"batch_number": 4711}),
        (
            "--credit 1.250 --delay_bound 600.5 --min_quorum 2.0",
            {"credit": 1.25, "deadline": 600.5, "quorum": 2},
        ),
        ("--command_line first --command_line last", {"args": "last"}),
        ("--rsc_fpops_bound 1e99 --max_total_results 99999", {"fpops_bound": 1e30, "max_tasks": 1000}),
        ("--broadcast --min_quorum 1 --max_error_results 3 --max_total_results 5", {"broadcast": True}),
        ("--wu_name run(7)~" + "x" * 184, {}),
    ],
)
async def test_what_create_work_takes_is_taken(musterd, app, stored_jobs, connection, flags, expected):
    Path("bare_in").write_text("<workunit></workunit>")
    await musterd(*BARE, *flags.split())
    [job] = (await stored_jobs()).values()
    assert {field: getattr(job, field) for field in expected} == expected
    assert await connection.fetchval("SELECT hr_class FROM open_job") == job.hr_class


async def test_a_job_keeps_its_hr_class(musterd, app, connection):
    Path("bare_in").write_text("<workunit></workunit>")
    await musterd("app", "set", "sim", "--hr", "coarse")
    await musterd(*BARE, "--hr_class", 386)
    assert await connection.fetchval("SELECT hr_class FROM open_job") == 386


async def test_help_and_verbose_go_anywhere(musterd, app):
    Path("bare_in").write_text("<workunit></workunit>")
    assert "--wu_template" in (await musterd(*BARE, "-help")).out
    assert (await musterd(*BARE, "--wu_name", "w", "--verbose")).err == "created workunit; name w, ID 1\n"


async def test_a_template_is_read_as_boinc_reads_it(musterd, app, stored_jobs, project):
    (project.folder / "download").mkdir()
    (project.folder / "download/staged").write_text("four")
    Path("bare_in").write_text(
        "<file_info><physical_name>staged</physical_name></file_info><!-- --old -->\n"
        "<workunit><file_ref><open_name>in<open_name></file_ref><batch>9</batch>\n"
        "<command_line>a & b &amp; c</command_line><max_delay>5</max_delay></workunit>"
    )
    printed = await musterd(*BARE, "--batch", 1)
    assert (
        "line 2: the second <open_name>" in printed.err and "line 3: <max_delay> has no effect" in printed.err
    )
    [job] = (await stored_jobs()).values()
    assert (job.args, job.batch_number, job.inputs[0].open_name, job.inputs[0].nbytes) == (
        "a & b & c",
        9,
        "in",
        4,
    )
    Path("bare_in").write_text("<workunit><plan_class>cuda</plan_class></workunit>")
    assert "add an app with --plan-class cuda" in await musterd.refused(*BARE)


async def test_an_empty_line_is_a_job_if_the_command_is_enough(cli, app, stored_jobs):
    Path("bare_in").write_text("<workunit></workunit>")
    cli(*BARE, "--wu_name", "w", "--stdin", input="\n\n")
    assert list(await stored_jobs()) == ["w_0", "w_1"]


async def test_bad_flags_are_refused(musterd, app):
    for words, message in [
        (("--wu_nmae", "x"), "--wu_nmae: there is no such flag"),
        (("--priority",), "--priority lacks a value"),
        (("--min_quorum", "two"), "--min_quorum: 'two' is not a number"),
        (("--wu_id", "3"), "not supported"),
        (("--wu_template", "absent"), "there is no template absent"),
        (("one", "x", "--rsc_disk_bound", "0"), "disk must be between 1"),
    ]:
        assert message in await musterd.refused("create-work", "--appname", "sim", *words)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("<min_quorum>2</min_quorum>", "<min_qorum/>", "line 11: <workunit> cannot hold <min_qorum>"),
        ("4e15", "nan", "line 10: <rsc_fpops_est> must be a number"),
        ("<file_ref><copy_file>1</copy_file></file_ref>", "", "line 6: 2 <file_ref> cannot pair with 3"),
        ("<copy_file>1", "<copy_file>0", "line 9: a <file_ref> needs <open_name> or <copy_file/>"),
        ("<nbytes>7</nbytes>", "", "line 5: a file with a <url> needs"),
        ("</workunit>", "", "line 13: not well-formed XML: Opening and ending tag mismatch"),
        (
            "<min_quorum>",
            "<buda_app_name>a</buda_app_name><min_quorum>",
            "line 11: <buda_app_name> is not supp",
        ),
        ("<max_nbytes>10</max_nbytes>", "", "line 6: an output needs <max_nbytes>"),
        ("<file_name><OUTFILE_1/>", "<file_name><OUTFILE_2/>", "line 6: no <file_ref> names <OUTFILE_1/>"),
    ],
)
def test_a_broken_template_names_its_line(tmp_path, old, new, message):
    text, read = (INPUT, read_input_template) if old in INPUT else (OUTPUT, read_output_template)
    (tmp_path / "template").write_text(text.replace(old, new))
    with pytest.raises(MusterdError, match=message):
        read(tmp_path / "template")
