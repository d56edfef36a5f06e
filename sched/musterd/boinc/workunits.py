"""A waiting job as dispatch sees it, with its part of a reply already rendered."""

import msgspec
from msgspec import Struct

from musterd.boinc.xml_text import element, escape
from musterd.model.jobs import InputFile, JobSpec, OutputFile
from musterd.model.launcher import STATUS_FILE, job_flags
from musterd_ext.reply_parts import MASTER_URL, file_infos, file_refs

_WORKUNIT = b"<workunit>\n<name>%b</name>\n"


class DispatchJob(Struct, array_like=True, gc=False):
    id: int
    name: bytes
    """As hosts know it: with its tag."""
    priority: int
    stage: int
    hr_class: int
    version_id: int
    barred: tuple[int, ...]
    description: bytes
    """Its inputs' `file_info`s and the start of its `workunit`, up to the bounds."""

    batch_id: int
    app_id: int
    version_num: int
    size_class: int
    keywords: tuple[int, ...]
    memory: float
    disk: float
    bandwidth: float
    fpops: float
    fpops_bound: float
    deadline: float
    ncpus: int
    broadcast: bool
    report_immediately: bool
    bounds: bytes
    outputs: tuple[tuple[int, bytes, bytes], ...]
    """The size limit of each, and the rest of its `file_info` and of its `file_ref`."""
    queue: str = "default"
    walltime: float = 0.0
    submitted_at: float = 0.0
    launcher_flags: bytes = b""


def renamed(job: DispatchJob, name: bytes) -> DispatchJob:
    description = job.description.replace(_WORKUNIT % job.name, _WORKUNIT % name)
    return msgspec.structs.replace(job, name=name, description=description)


encode_job = msgspec.msgpack.Encoder().encode
decode_job = msgspec.msgpack.Decoder(DispatchJob).decode


def flag(tag: bytes, is_set: bool) -> bytes:
    return b"<%b/>\n" % tag if is_set else b""


def render_bounds(fpops: float, fpops_bound: float, memory: float, disk: float) -> bytes:
    return (
        b"<rsc_fpops_est>%.0f</rsc_fpops_est>\n<rsc_fpops_bound>%.0f</rsc_fpops_bound>\n"
        b"<rsc_memory_bound>%.0f</rsc_memory_bound>\n<rsc_disk_bound>%.0f</rsc_disk_bound>\n"
    ) % (fpops, fpops_bound, memory, disk)


def _command_line(args: str) -> bytes:
    return b"<command_line>\n%b\n</command_line>\n" % escape(args) if args else b""


def _output(output: OutputFile, reports_status: bool) -> tuple[int, bytes, bytes]:
    info = b"<max_nbytes>%d</max_nbytes>\n<url>%bfile_upload_handler</url>\n%b" % (
        output.max_nbytes,
        MASTER_URL,
        flag(b"gzip_when_done", output.gzip_when_done),
    )
    ref = element("open_name", output.open_name, None)
    # A task that fails for a missing output makes its client back off, so the server checks instead.
    optional = flag(b"optional", output.optional or (reports_status and output.open_name != STATUS_FILE))
    return output.max_nbytes, info, ref + flag(b"copy_file", output.copy) + optional


class JobTemplate:
    """Renders once what the jobs of a spec share."""

    def __init__(self, spec: JobSpec, app_name: str, batch_id: int, submitted_at: float = 0.0) -> None:
        keywords = " ".join(map(str, spec.keywords))
        reports_status = any(output.open_name == STATUS_FILE for output in spec.outputs)
        self._infos = file_infos(spec.inputs)
        self._fixed = (
            element("app_name", app_name)
            + (element("job_keyword_ids", keywords) if keywords else b"")
            + (element("sub_appname", spec.sub_appname) if spec.sub_appname else b"")
            + file_refs(spec.inputs)
        )
        self._command_line = _command_line(spec.args)
        self._shared = (
            batch_id,
            spec.app_id,
            spec.version_num,
            spec.size_class,
            spec.keywords,
            spec.memory,
            spec.disk,
            spec.bandwidth,
            spec.fpops,
            spec.fpops_bound,
            spec.deadline,
            spec.ncpus,
            spec.broadcast,
            spec.report_immediately,
            render_bounds(spec.fpops, spec.fpops_bound, spec.memory, spec.disk),
            tuple(_output(output, reports_status) for output in spec.outputs),
            spec.queue,
            spec.walltime,
            submitted_at,
            job_flags(spec.outputs, spec.ncpus).encode(),
        )

    def job(
        self,
        job_id: int,
        name: str,
        priority: int = 0,
        stage: int = 0,
        hr_class: int = 0,
        version_id: int = 0,
        barred: tuple[int, ...] = (),
        args: str | None = None,
        inputs: tuple[InputFile, ...] = (),
    ) -> DispatchJob:
        wire_name = name.encode()  # submission admits only names that need no escaping
        description = b"%b%b%b%b" % (
            self._infos + file_infos(inputs) if inputs else self._infos,
            _WORKUNIT % wire_name,
            self._fixed + file_refs(inputs) if inputs else self._fixed,
            self._command_line if args is None else _command_line(args),
        )
        return DispatchJob(
            job_id,
            wire_name,
            priority,
            stage,
            hr_class,
            version_id,
            barred,
            description,
            *self._shared,
        )
