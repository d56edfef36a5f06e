"""Unfinished workunits and their results, as jobs and tasks of the same names."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from musterd.boinc.request import HostInfo
from musterd.boinc.templates import AMOUNTS, OutputTemplate, name_ending
from musterd.dispatch.hr import hr_class
from musterd.errors import MusterdError
from musterd.files.store import OutputKey
from musterd.importer import documents
from musterd.importer.batches import Batches
from musterd.importer.boinc_database import BoincDatabase, Row
from musterd.importer.folder import OldFolder
from musterd.importer.own_plan_classes import OwnPlanClasses
from musterd.importer.report import Report
from musterd.importer.transfer import Transfer
from musterd.importer.writer import ImportedJob, Record
from musterd.model import limits
from musterd.model.apps import App, AppVersion, anonymous_version_id
from musterd.model.jobs import InputFile, JobSpec, OutputFile, Target, task_name, upload_name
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
_KNOWN_TAGS = ("plan_class", "buda_app_name", "sub_appname")
_LEAST_CREDIT = 1e-9  # a valid task always has some


class Work:
    def __init__(
        self,
        source: BoincDatabase,
        folder: OldFolder,
        transfer: Transfer,
        apps: dict[int, App],
        versions: dict[int, AppVersion],
        batches: Batches,
        report: Report,
    ) -> None:
        self._source, self._folder, self._transfer = source, folder, transfer
        self._apps, self._versions, self._batches, self._report = apps, versions, batches, report
        self.plan_classes = OwnPlanClasses(
            folder.config.folder, versions, source.last_id("app_version"), report
        )
        self._ignored_tags: set[str] = set()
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
        for tag in sorted(self._ignored_tags):
            self._report.leave(f"<{tag}> in workunits", "tasks sent from now on are without it")

    def _job(self, workunit: Row, results: list[Row]) -> ImportedJob:
        if workunit.error_mask and not workunit.canonical_resultid:
            raise MusterdError("it has failed or was cancelled; hosts will abort its tasks")
        if workunit.appid not in self._apps:
            raise MusterdError("its app is missing")
        app, sent = self._apps[workunit.appid], _by_replica(workunit.name, results)
        batch, variant = self._batches.of(app, workunit.batch), self.plan_classes.variant_of(workunit)
        spec = replace(self._spec(workunit, results, sent), owner=batch.owner)
        if own_versions := self.plan_classes.versions_for(app, variant, spec.version_num):
            spec = replace(spec, version_num=own_versions[0].version_num)
            for result in sent.values():
                result.app_version_id = self._counterpart(result.app_version_id, own_versions)
        inputs: tuple[InputFile, ...] = ()
        if not workunit.canonical_resultid or any(row.server_state == _IN_PROGRESS for row in results):
            with suppress(*[MusterdError] if workunit.canonical_resultid else []):  # its answer needs none
                inputs = self._transfer.inputs(workunit.xml_doc + variant.file_infos + variant.file_refs)
        self._ignored_tags |= documents.other_tags(workunit.xml_doc, *_KNOWN_TAGS)
        job = ImportedJob(
            id=workunit.id,
            name=self._name(workunit),
            batch=batch,
            spec=spec,
            args=" ".join(documents.value(workunit.xml_doc, "command_line").splitlines()),
            inputs=inputs,
            priority=max(-limits.MAX_PRIORITY, min(workunit.priority, limits.MAX_PRIORITY)),
            hr_class=spec.hr_class,
            sent=max(sent, default=-1) + 1,
            canonical=next((n for n, row in sent.items() if row.id == workunit.canonical_resultid), None),
            delivered=workunit.assimilate_state == _ASSIMILATED and not (batch.awaited and app.handling.kept),
        )
        limits.check_spec(job.spec)
        limits.check_inputs(job.inputs)  # not the arguments: clients will split them as they did before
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

    def _name(self, workunit: Row) -> str:
        """Its running tasks keep their names in any case."""
        name: str = workunit.name
        if not limits.is_job_name(name):
            name = re.sub(r"\W", "_", name[:150], flags=re.ASCII) + f"_{workunit.id}"
            self._report.leave_row(
                "the name of workunit", workunit.name, f"a job cannot have it, so it is now {name}"
            )
        return name

    def _counterpart(self, version_id: int, copies: list[AppVersion]) -> int:
        """A lost task is sent again with the version that it has on record."""
        old = self._versions.get(version_id)
        return next((one.id for one in copies if old and one.platform == old.platform), version_id)

    def _hr_type(self, workunit: Row) -> int:
        hr_type = self._apps[workunit.appid].hr_type or self._report.settings.get("homogeneous_redundancy")
        return hr_type if isinstance(hr_type, int) else 0

    def _pin(self, job: ImportedJob, app: App, workunit: Row, result: Row) -> None:
        if workunit.hr_class and (hr_type := self._hr_type(workunit)):
            host = HostInfo(os_name=result.os_name, p_vendor=result.p_vendor, p_model=result.p_model)
            job.hr_class = hr_class(hr_type, host)
        if app.homogeneous_app_version and result.app_version_id in self._versions:
            job.version_id = result.app_version_id

    def _spec(self, workunit: Row, results: list[Row], sent: dict[int, Row]) -> JobSpec:
        template = self._outputs(workunit, results)
        quorum = max(workunit.min_quorum, 1)
        replicas = max(workunit.target_nresults, quorum)
        gaps = max(sent, default=-1) + 1 - len(sent)
        amounts: dict[str, Any] = {
            ours: min(
                getattr(workunit, old), limits.MAX_DEADLINE if ours == "deadline" else limits.MAX_AMOUNT
            )
            for old, ours in AMOUNTS.items()
            if old != "credit"
        }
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
            batch_number=workunit.batch,
            hr_class=workunit.hr_class if self._hr_type(workunit) and not sent else 0,
            sub_appname=documents.value(workunit.xml_doc, "sub_appname"),
            **{name: amount for name, amount in amounts.items() if amount >= 1},
        )
        if self._folder.config.flag("user_filter") and workunit.batch:
            spec = replace(spec, target=Target.USER, target_id=workunit.batch)
        if assignment := self._assignments.get(workunit.id):
            if assignment.multi:
                raise MusterdError("it is a broadcast, which every host would get again; submit it anew")
            if assignment.target_type:
                spec = replace(spec, target=Target(assignment.target_type), target_id=assignment.target_id)
        if spec.target in (Target.HOST, Target.USER) and replicas > 1:
            self._report.leave_row(
                "the replicas of workunit", workunit.name, "a job for one user or host has one"
            )
            spec = replace(spec, quorum=1, replicas=1)
        return spec

    def _outputs(self, workunit: Row, results: list[Row]) -> OutputTemplate:
        if not results:
            if template := self._folder.output_templates.get(workunit.result_template_file):
                return template
            raise MusterdError(f"its output template {workunit.result_template_file} cannot be read")
        xml = results[0].xml_doc_in
        outputs = (
            OutputFile(
                open_name=documents.value(reference, "open_name") or f"output_{number}",
                max_nbytes=documents.size(info, "max_nbytes") or 2**53,
                copy=documents.flag(reference, "copy_file"),
                optional=documents.flag(reference, "optional"),
                gzip_when_done=documents.flag(info, "gzip_when_done"),
                no_validate=documents.flag(reference, "no_validate"),
                name_ending=name_ending(documents.value(info, "name"), number),
            )
            for number, (reference, info) in enumerate(documents.files(xml))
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
            "name": result.name,
            "sent_at": result.sent_time,
            "peak_flops": result.flops_estimate,
        }
        estimate = job.spec.fpops / result.flops_estimate if result.flops_estimate > 0 else 0.0
        expected = {"deadline": result.report_deadline, "estimate": estimate}
        names = [documents.value(info, "name") for _, info in documents.files(result.xml_doc_in)]
        job.old_tasks.append(
            {"job_id": job.id, "replica": replica, "result_id": result.id, "output_names": names}
        )
        is_running = result.server_state == _IN_PROGRESS
        if is_running or result.outcome == _NO_REPLY:  # which may still be reported
            job.running.append(task | expected | {"overdue": not is_running})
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
        "name": None,
        "outputs": None,
        "remark": "BOINC had not sent it",
    }
