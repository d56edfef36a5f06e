"""Unfinished workunits and their results, as jobs and tasks of the same names."""

from collections.abc import Container, Iterator

import msgspec
from msgspec.structs import replace

from musterd.boinc.request import HostInfo
from musterd.boinc.templates import AMOUNTS, OutputTemplate
from musterd.dispatch.hr import hr_class
from musterd.errors import MusterdError
from musterd.files.store import OutputKey
from musterd.importer import documents
from musterd.importer.boinc_database import BoincDatabase, Row
from musterd.importer.folder import OldFolder
from musterd.importer.report import Report
from musterd.importer.transfer import Transfer
from musterd.importer.writer import ImportedJob, Record
from musterd.model import limits
from musterd.model.apps import App, anonymous_version_id
from musterd.model.jobs import JobSpec, NewJob, OutputFile, Target, task_name, upload_name
from musterd.model.tasks import Outcome, Verdict

# BOINC's numbers.
_IN_PROGRESS = 4
_SUCCESS, _CLIENT_ERROR, _NO_REPLY, _VALIDATE_ERROR = 1, 3, 4, 6
_UNJUDGED, _VALID, _INVALID = (0, 4), 1, 2
_ASSIMILATED = 2
_ANONYMOUS_CPU = -2

_OUTCOMES = {
    _SUCCESS: Outcome.SUCCESS,
    _VALIDATE_ERROR: Outcome.SUCCESS,
    _CLIENT_ERROR: Outcome.ERROR,
    _NO_REPLY: Outcome.NO_REPLY,
}
_LEAST_CREDIT = 1e-9  # a valid task always has some


class Work:
    def __init__(
        self,
        source: BoincDatabase,
        folder: OldFolder,
        transfer: Transfer,
        apps: dict[int, App],
        version_ids: Container[int],
        report: Report,
    ) -> None:
        self._source, self._folder, self._transfer = source, folder, transfer
        self._apps, self._version_ids, self._report = apps, version_ids, report
        self._assignments = {row.workunitid: row for row in source.rows("assignment")}
        self._checks_certificates = not folder.config.flag("ignore_upload_certificates")

    def pages(self) -> Iterator[list[ImportedJob]]:
        for workunits in self._source.pages("workunit"):
            results, jobs = self._source.results_of(workunits), []
            for workunit in workunits:
                try:
                    jobs.append(self._job(workunit, results.get(workunit.id, [])))
                except (MusterdError, ValueError) as error:
                    self._report.leave_row("workunit", workunit.name, str(error))
            self._report.imported["jobs"] += len(jobs)
            yield jobs

    def _job(self, workunit: Row, results: list[Row]) -> ImportedJob:
        if workunit.error_mask and not workunit.canonical_resultid:
            raise MusterdError("it has failed or was cancelled; hosts will abort its tasks")
        if workunit.appid not in self._apps:
            raise MusterdError("its app is missing")
        app, sent = self._apps[workunit.appid], _by_replica(workunit.name, results)
        job = ImportedJob(
            id=workunit.id,
            name=workunit.name,
            batch=f"boinc_{app.name}_{workunit.batch}",
            spec=self._spec(workunit, results, sent),
            args=" ".join(documents.value(workunit.xml_doc, "command_line").splitlines()),
            inputs=self._transfer.inputs(workunit.xml_doc),
            priority=max(-limits.MAX_PRIORITY, min(workunit.priority, limits.MAX_PRIORITY)),
            sent=max(sent, default=-1) + 1,
            canonical=next((n for n, row in sent.items() if row.id == workunit.canonical_resultid), None),
            delivered=workunit.assimilate_state == _ASSIMILATED,
        )
        limits.check_spec(job.spec)
        limits.check_job(NewJob(name=job.name, args=job.args, inputs=job.inputs), job.spec)
        for replica in range(job.sent):
            if replica in sent:
                self._add_task(job, replica, sent[replica])
            else:
                job.history.append(_never_sent(job, replica))
        may_succeed = [row for row in sent.values() if row.server_state == _IN_PROGRESS or _is_unjudged(row)]
        job.unsent = max(0, job.spec.replicas - len(may_succeed))
        barred = sent.values() if job.spec.replicas > 1 or app.handling.adaptive_quorum else may_succeed
        job.barred = [entry for row in barred for entry in (row.userid, -row.hostid)]
        if may_succeed:
            self._pin(job, app, workunit, may_succeed[0])
        return job

    def _pin(self, job: ImportedJob, app: App, workunit: Row, result: Row) -> None:
        hr_type = app.hr_type or self._report.settings.get("homogeneous_redundancy")
        if workunit.hr_class and isinstance(hr_type, int) and hr_type:
            host = HostInfo(os_name=result.os_name, p_vendor=result.p_vendor, p_model=result.p_model)
            job.hr_class = hr_class(hr_type, host)
        if app.homogeneous_app_version and result.app_version_id in self._version_ids:
            job.version_id = result.app_version_id

    def _spec(self, workunit: Row, results: list[Row], sent: dict[int, Row]) -> JobSpec:
        template = self._outputs(workunit, results)
        quorum = max(workunit.min_quorum, 1)
        replicas = max(workunit.target_nresults, quorum)
        gaps = max(sent, default=-1) + 1 - len(sent)
        amounts = {ours: getattr(workunit, old) for old, ours in AMOUNTS.items() if old != "credit"}
        spec = JobSpec(
            app_id=workunit.appid,
            outputs=template.outputs,
            report_immediately=template.report_immediately,
            quorum=quorum,
            replicas=replicas,
            max_errors=min(workunit.max_error_results, limits.MAX_TASKS),
            max_tasks=min(max(workunit.max_total_results, replicas) + gaps, limits.MAX_TASKS),
            max_successes=min(max(workunit.max_success_results, quorum), limits.MAX_TASKS),
            credit=max(workunit.canonical_credit, 0.0),
            version_num=getattr(workunit, "app_version_num", 0),
            size_class=getattr(workunit, "size_class", -1),
            keywords=tuple(map(int, getattr(workunit, "keywords", "").split())),
            **{name: amount for name, amount in amounts.items() if amount > 0},
        )
        if assignment := self._assignments.get(workunit.id):
            if assignment.multi:
                raise MusterdError("it is a broadcast, which every host would get again; submit it anew")
            if assignment.target_type:
                spec = replace(spec, target=Target(assignment.target_type), target_id=assignment.target_id)
        return spec

    def _outputs(self, workunit: Row, results: list[Row]) -> OutputTemplate:
        if not results:
            if template := self._folder.output_templates.get(workunit.result_template_file):
                return template
            raise MusterdError(f"its output template {workunit.result_template_file} cannot be read")
        xml = results[0].xml_doc_in
        outputs = (
            OutputFile(
                open_name=documents.value(reference, "open_name"),
                max_nbytes=documents.size(info, "max_nbytes") or 2**53,
                copy=documents.flag(reference, "copy_file"),
                optional=documents.flag(reference, "optional"),
                gzip_when_done=documents.flag(info, "gzip_when_done"),
                no_validate=documents.flag(reference, "no_validate"),
            )
            for reference, info in documents.files(xml)
        )
        return OutputTemplate(tuple(outputs), documents.flag(xml, "report_immediately"))

    def _add_task(self, job: ImportedJob, replica: int, result: Row) -> None:
        version_id = result.app_version_id
        if version_id < 0:
            version_id = anonymous_version_id(job.spec.app_id, max(0, _ANONYMOUS_CPU - version_id))
        task: Record = {
            "job_id": job.id,
            "replica": replica,
            "host_id": result.hostid,
            "user_id": result.userid,
            "version_id": version_id,
            "sent_at": result.sent_time,
            "peak_flops": result.flops_estimate,
        }
        estimate = job.spec.fpops / result.flops_estimate if result.flops_estimate > 0 else 0.0
        expected = {"deadline": result.report_deadline, "estimate": estimate}
        is_running = result.server_state == _IN_PROGRESS
        if is_running or result.outcome == _NO_REPLY:  # which may still be reported
            job.running.append(task | expected | {"name": result.name, "overdue": not is_running})
            self._add_uploads(job, replica, result)
        if is_running:
            self._report.imported["running tasks"] += 1
            return
        needs_outputs = _is_unjudged(result) or replica == job.canonical
        task |= {
            "ended_at": result.received_time or result.report_deadline,
            "elapsed": result.elapsed_time,
            "cpu_time": result.cpu_time,
            "exit_status": result.exit_status,
            "outcome": _OUTCOMES.get(result.outcome, Outcome.LOST),
            "stderr": result.stderr_out,
            "outputs": self._reported_outputs(job, replica, result) if needs_outputs else None,
        }
        if _is_unjudged(result):
            self._report.imported["results to validate"] += 1
            job.unjudged.append(task | expected)
        elif job.canonical is not None and (result.outcome, result.validate_state) == (_SUCCESS, _VALID):
            credit = max(job.spec.credit, _LEAST_CREDIT)
            job.history.append(task | {"verdict": Verdict.VALID, "credit": credit, "remark": None})
        else:
            is_invalid = task["outcome"] == Outcome.SUCCESS and result.validate_state == _INVALID
            verdict = Verdict.INVALID if is_invalid else Verdict.NONE
            job.history.append(task | {"verdict": verdict, "credit": 0.0, "remark": None})

    def _add_uploads(self, job: ImportedJob, replica: int, result: Row) -> None:
        for number, (_, info) in enumerate(documents.files(result.xml_doc_in)):
            name = documents.value(info, "name")
            certificate = documents.value(info, "xml_signature") if self._checks_certificates else ""
            job.uploads.append(
                {
                    "name": name,
                    "task": result.name,
                    "job_id": job.id,
                    "replica": replica,
                    "number": number,
                    "max_nbytes": documents.size(info, "max_nbytes") or 2**53,
                    "certificate": "".join(certificate.split()).rstrip("."),
                    "imported_bytes": self._transfer.output(name, OutputKey(job.id, replica, number)) or 0,
                }
            )

    def _reported_outputs(self, job: ImportedJob, replica: int, result: Row) -> bytes | None:
        infos = documents.blocks(result.xml_doc_out, "file_info")
        md5s = {documents.value(info, "name"): documents.value(info, "md5_cksum") for info in infos}
        outputs = []
        for number, (_, info) in enumerate(documents.files(result.xml_doc_in)):
            name = documents.value(info, "name")
            if (nbytes := self._transfer.output(name, OutputKey(job.id, replica, number))) is not None:
                ours = upload_name(task_name(job.name, replica), job.id, number)
                outputs.append((ours, nbytes, md5s.get(name, "")))
        return msgspec.msgpack.encode(outputs) if outputs else None


def _is_unjudged(result: Row) -> bool:
    return bool(result.outcome == _SUCCESS and result.validate_state in _UNJUDGED)


def _by_replica(job_name: str, results: list[Row]) -> dict[int, Row]:
    """Those that were sent, under the number that ends their name, so that no new task repeats a name."""
    sent: dict[int, Row] = {}
    for result in results:
        if result.hostid:
            suffix = result.name.removeprefix(f"{job_name}_")
            is_usable = suffix.isdecimal() and int(suffix) < limits.MAX_TASKS and int(suffix) not in sent
            sent[int(suffix) if is_usable else max(sent, default=-1) + 1] = result
    return sent


def _never_sent(job: ImportedJob, replica: int) -> Record:
    """Fills a gap in the numbers: BOINC may send a job's second result before its first."""
    zeros = ("host_id", "user_id", "version_id", "sent_at", "ended_at", "peak_flops", "elapsed", "cpu_time")
    return dict.fromkeys((*zeros, "exit_status", "credit"), 0) | {
        "job_id": job.id,
        "replica": replica,
        "outcome": Outcome.PROJECT_ABORT,
        "verdict": Verdict.NONE,
        "stderr": "",
        "outputs": None,
        "remark": "BOINC had not sent it",
    }
