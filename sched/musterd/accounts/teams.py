"""Teams. Credit stays with the team for which it was earned."""

from typing import Any

import asyncpg
from msgspec import Struct
from msgspec.structs import astuple

from musterd.boinc.accounts import AccountError, ErrorNumber, clean_country, clean_name, clean_url
from musterd.db.connections import Connection

MAX_DESCRIPTION = 4000
MAX_FOUND = 100
TYPES = (
    *("", "Other", "Company", "Primary school", "Secondary school", "Junior college"),
    *("University or department", "Government agency", "Non-profit organization", "National"),
    *("Local/regional", "Computer type", "Social/political/religious"),
)
"""In the order of BOINC's numbers, which statistics sites know."""

_NAME_IS_FREE = "NOT EXISTS (SELECT FROM team WHERE lower(name) = lower($2))"
_CREATE = f"""
INSERT INTO team (founder_id, name, description, url, country, type, joinable, created_at)
SELECT $1, $2, $3, $4, $5, $6, $7, $8 WHERE {_NAME_IS_FREE} ON CONFLICT DO NOTHING RETURNING id
"""
_EDIT = f"""
UPDATE team SET (name, description, url, country, type, joinable) = ($2, $3, $4, $5, $6, $7)
WHERE id = $1 AND (lower(name) = lower($2) OR {_NAME_IS_FREE}) RETURNING true
"""
_NAMED = "SELECT * FROM team WHERE lower(name) = lower($1) ORDER BY name <> $1, id LIMIT 1"
_SEARCH = f"""
SELECT * FROM team WHERE strpos(lower(name), lower($1)) > 0 ORDER BY expavg_credit DESC, id LIMIT {MAX_FOUND}
"""
_LIST = """
SELECT id, name, founder_id AS founder, (SELECT count(*) FROM account WHERE team_id = team.id) AS members,
       total_credit AS credit, joinable AS open
FROM team WHERE id > $1 ORDER BY id LIMIT $2
"""
_JOIN = """
UPDATE account SET team_id = $2
WHERE id = $1 AND (SELECT joinable OR founder_id = $1 OR id = team_id FROM team WHERE id = $2) RETURNING true
"""


class TeamDetails(Struct, frozen=True):
    name: str
    description: str = ""
    url: str = ""
    country: str = ""
    type: int = 0
    joinable: bool = True

    def cleaned(self) -> "TeamDetails":
        description = "\n".join(" ".join(line.split()) for line in self.description.strip().splitlines())
        if len(description) > MAX_DESCRIPTION or "\0" in description:
            text = f"a team's description must be text of at most {MAX_DESCRIPTION:,} characters"
            raise AccountError(ErrorNumber.OTHER, text)
        name, url, country = clean_name(self.name, "team name"), clean_url(self.url), self.country
        return TeamDetails(name, description, url, clean_country(country), self.type, self.joinable)


def type_number(name: str) -> int:
    return TYPES.index(name) if name in TYPES else 0


def _name_taken() -> AccountError:
    return AccountError(ErrorNumber.NOT_UNIQUE, "another team has that name; choose another")


async def create_team(connection: Connection, founder_id: int, details: TeamDetails, now: float) -> int:
    """The founder joins it."""
    async with connection.transaction():
        team_id: int | None = await connection.fetchval(_CREATE, founder_id, *astuple(details.cleaned()), now)
        if team_id is None:
            raise _name_taken()
        await set_team(connection, founder_id, team_id)
    return team_id


async def edit_team(connection: Connection, team_id: int, details: TeamDetails) -> None:
    try:
        if not await connection.fetchval(_EDIT, team_id, *astuple(details.cleaned())):
            raise _name_taken()
    except asyncpg.UniqueViolationError:
        raise _name_taken() from None


async def set_founder(connection: Connection, team_id: int, user_id: int) -> None:
    await connection.execute("UPDATE team SET founder_id = $2 WHERE id = $1", team_id, user_id)


async def team_named(connection: Connection, name: str) -> asyncpg.Record | None:
    return await connection.fetchrow(_NAMED, name)


async def team_id_for(connection: Connection, name: str, now: float) -> int:
    """The team is made if it is new."""
    if not (team := await team_named(connection, name)):
        await connection.execute(_CREATE, None, *astuple(TeamDetails(name)), now)
        team = await team_named(connection, name)
    assert team
    return int(team["id"])


async def teams_by_id(connection: Connection, ids: list[int]) -> list[asyncpg.Record]:
    return await connection.fetch("SELECT * FROM team WHERE id = ANY ($1::bigint[]) ORDER BY id", ids)


async def search_teams(connection: Connection, text: str) -> list[asyncpg.Record]:
    return await connection.fetch(_SEARCH, text)


async def list_teams(connection: Connection, *, after: int, limit: int) -> list[dict[str, Any]]:
    return [dict(row) for row in await connection.fetch(_LIST, after, limit)]


async def set_team(connection: Connection, user_id: int, team_id: int | None) -> None:
    await connection.execute("UPDATE account SET team_id = $2 WHERE id = $1", user_id, team_id)


async def join_team(connection: Connection, user_id: int, team_id: int) -> bool:
    """False if there is no such team, or it takes no new members."""
    return bool(await connection.fetchval(_JOIN, user_id, team_id))
