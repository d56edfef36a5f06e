"""Why a queue can start nothing, and what an operator should know about the whole project."""

from musterd.cluster.nodes import load_nodes
from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.jobs.wait_reasons import QueueChecks, Wait, project_obstacle, time_text
from musterd.project.folder import Project
from musterd.project.queue_policy import policy_in_force
from musterd.project.served import as_served
from musterd.queues.model import Queue
from musterd.scheduler.catalog_cache import plan_class_mistake


async def explain_queues(connection: Connection, project: Project, now: float) -> dict[Queue, Wait | None]:
    """Every queue, in the server's order."""
    project = as_served(project)
    checks = await QueueChecks.load(connection, project, now)
    nodes = await load_nodes(connection) if any(queue.cluster for queue in checks.queues.values()) else []
    has_node = any(node.state(now, project.settings.queues.node_timeout) == "up" for node in nodes)
    boundary = checks.policy.calendar.boundary(now)

    def obstacle(queue: Queue) -> Wait | None:
        own = checks.queue_obstacle(queue)
        if wait := own if not queue.started else project_obstacle(project.settings) or own:
            return wait
        if queue.cluster and not has_node:
            return Wait("no node is up" if nodes else "no node is enrolled", "no node")
        if boundary is not None:
            return Wait(
                f"only jobs with a walltime that ends by {time_text(boundary)} start, for dedicated time"
            )
        return None

    return {queue: obstacle(queue) for queue in checks.queues.values()}


def pause_notice(project: Project) -> str:
    settings = as_served(project).settings
    if settings.server.maintenance:
        return "The project is in maintenance: hosts get no work, and cannot report."
    return "Sending is paused by dont_send_jobs: hosts get no work." * settings.dispatch.dont_send_jobs


def file_notices(project: Project) -> list[str]:
    """Mistakes in the files that a running server follows."""
    notices = []
    try:
        _, mistake = policy_in_force(project)
    except MusterdError as error:
        mistake = str(error)
    if mistake:
        notices.append(f"{mistake}. Until that is mended, a running server keeps its last good queue policy.")
    if mistake := plan_class_mistake(project):
        notices.append(f"{mistake}. Until that is mended, a running server keeps its last good plan classes.")
    return notices
