"""A decision laid out for an operator: for each version, what would be sent or why nothing would."""

from collections.abc import Iterator, Mapping

from msgspec import Struct

from musterd.dispatch.catalog import ANONYMOUS, Catalog
from musterd.dispatch.decide import Decision
from musterd.dispatch.reasons import rejection_of, targeted_jobs
from musterd.dispatch.selection import Selection
from musterd.dispatch.versions import Choice, source_label
from musterd.model.apps import App, AppVersion
from musterd.model.messages import Cause
from musterd.model.task_names import without_tag


class Verdict(Struct, kw_only=True):
    app: str
    version: str | None = None
    """None: it holds for the whole app."""
    jobs: list[str] = []
    reason: str | None = None
    """Why `jobs` is empty."""
    resource: str | None = None
    flops: float | None = None


class Explanation(Struct, kw_only=True):
    host: int | None
    user: int | None
    tasks: int
    messages: list[str]
    """What the volunteer would read."""
    versions: list[Verdict]
    reason: str | None = None
    """What keeps every job from this host, if one thing does."""


class Backlog(Struct):
    """An app's waiting jobs."""

    offered: int = 0
    withheld: dict[str, int] = {}
    """By the reason why this host is not offered them."""


def explain_decision(decision: Decision, before: Selection, backlogs: Mapping[int, Backlog]) -> Explanation:
    """`before` is the decision's preview, and `backlogs` are by app id."""
    host, messages = decision.host, [message.text for message in decision.reply.messages]
    verdicts: list[Verdict] = []
    for app in before.chooser.catalog.apps.values():
        for choice in before.choices(app.id):
            wanted = choice.candidate.version_id, choice.program.text
            tasks = (task for task in decision.reply.tasks if (task.version_id, task.program.text) == wanted)
            jobs = [without_tag(task.job.name.decode()) for task in tasks]
            verdicts.append(
                Verdict(
                    app=app.name,
                    version=source_label(choice.source),
                    jobs=jobs,
                    reason=None if jobs else _reason(decision, before, choice, backlogs.get(app.id)),
                    resource=choice.usage.coproc or "CPU",
                    flops=choice.flops,
                )
            )
        rejections = [rejection for rejection in before.chooser.rejections if rejection.app is app]
        verdicts += (
            Verdict(app=app.name, version=source_label(r.source) or None, reason=r.reason) for r in rejections
        )
        if decision.request.platform_name != ANONYMOUS and all(r.source for r in rejections):
            verdicts += _unconsidered(app, before.chooser.catalog, decision, verdicts)
    return Explanation(
        host=host.id or None,
        user=host.account.id or None,
        tasks=len(decision.reply.tasks),
        messages=messages,
        versions=verdicts,
        reason=host_obstacle(decision),
    )


def host_obstacle(decision: Decision) -> str | None:
    """Why the scheduler did not look for work at all, as a clause."""
    messages = decision.reply.messages
    if not messages or (decision.selection and messages[-1].cause != Cause.TOO_SOON):
        return None
    text = messages[-1].text
    return text[0].lower() + text[1:].rstrip(".")


def _reason(decision: Decision, before: Selection, choice: Choice, backlog: Backlog | None) -> str:
    obstacle = host_obstacle(decision)
    if obstacle and decision.selection is None:
        return f"is not considered: {obstacle}"
    if backlog is None:
        return "has no jobs waiting"
    if decision.host.node:
        return "has no job placed on this cluster node"
    if decision.selection and not before.obstacle(choice) and can_run_a_job(before, choice):
        if obstacle:
            return f"could run a waiting job, but {obstacle}"
        if decision.resent:
            return "could run a waiting job, but lost tasks are sent first"
        if choice.app.non_cpu_intensive and all(t.job.app_id != choice.app.id for t in decision.reply.tasks):
            return "runs one task at a time, and has one here"
        return "could run a waiting job, but other versions or apps come first"
    withheld = "; ".join(
        f"{why} ({count:,} job{'s' * (count != 1)})" for why, count in backlog.withheld.items()
    )
    rejection = rejection_of(before, choice) if backlog.offered else None
    if rejection and not (withheld and rejection.cause == Cause.OTHER):
        return rejection.reason + (f"; for other jobs, {withheld}" if withheld else "")
    if choice.candidate.pinned_only:
        return "is outdated, and no waiting job asks for it"
    if withheld:
        return f"has no job that may go to this host: {withheld}"
    return "has only jobs of which this host or its user has had a task"


def can_run_a_job(selection: Selection, choice: Choice) -> bool:
    """For a selection that claims nothing."""
    scan, candidate = selection.scan, choice.candidate
    fits = (not scan.judge(candidate, job)[0] for job in targeted_jobs(selection, choice))
    return scan.take([candidate]) is not None or any(fits)


def _unconsidered(
    app: App, catalog: Catalog, decision: Decision, verdicts: list[Verdict]
) -> Iterator[Verdict]:
    listed = {verdict.version for verdict in verdicts if verdict.app == app.name}
    platforms = (decision.request.platform_name, *decision.request.alt_platforms)
    for version in (version.definition for version in catalog.versions.values()):
        if version.app_id == app.id and version.label not in listed:
            yield Verdict(app=app.name, version=version.label, reason=_why_not(app, version, platforms))


def _why_not(app: App, version: AppVersion, platforms: tuple[str, ...]) -> str:
    if version.deprecated:
        return "is deprecated"
    if version.version_num < app.min_version:
        return "is below the app's min_version"
    if version.platform not in platforms:
        return "is for a platform that this computer does not list"
    return "is passed over by prefer_primary_platform"
