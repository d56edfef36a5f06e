"""Short ways to read a parsed reply, and to set what the scheduler knows."""

import re

from musterd.accounts import admin


def untagged(text):
    """A name, or a log, without the random part of task names: job_0-3fa9c01b2e77_0 gives job_0_0."""
    return re.sub(r"-[0-9a-f]{12}(?![0-9a-f])", "", text)


def short(names):
    return [untagged(name) for name in names]


def jobs(reply):
    return short(result.wu_name for result in reply.results)


def batches(reply):
    """The name of each task's submission."""
    return [name.rpartition("_")[0] for name in jobs(reply)]


def said(reply):
    return " ".join(message.text for message in reply.messages)


def notices(reply):
    return " ".join(message.text for message in reply.messages if message.priority == "notice")


async def known_host(site, key=None, info=None, **fields):
    """A host that has made its first request, so that `id` and `user_id` are set."""
    host = await site.host(key, info, **fields)
    host.user_id = (await host.call()).userid
    return host


async def host_preferring(site, db, xml, **fields):
    host = await known_host(site, **fields)
    await admin.save_preferences(db, host.user_id, "project", xml)
    return host


async def set_record(db, host, **columns):
    """Gives the host this track record with every version."""
    values = ", ".join(f"${n + 2}" for n in range(len(columns)))
    await db.execute(
        f"INSERT INTO host_version (host_id, version_id, {', '.join(columns)})"
        f" SELECT $1, id, {values} FROM app_version",
        host.id,
        *columns.values(),
    )
