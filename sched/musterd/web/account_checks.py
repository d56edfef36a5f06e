"""Checks that the public pages and the account calls share."""

import hmac

from musterd.accounts import rate_limits as limits
from musterd.accounts.consent import current_consent, record_consent
from musterd.accounts.teams import TeamDetails, create_team
from musterd.accounts.users import Account, hash_password, password_matches
from musterd.boinc.accounts import AccountError, ErrorNumber
from musterd.db.connections import Connection
from musterd.settings import Settings
from musterd.web.services import Services
from musterd.web.xml_calls import Call

SEARCHES_PER_MINUTE = 30
"""From one address. A search reads every team's name."""


def count_search(call: Call) -> None:
    call.services.throttle.count_call(f"search {call.caller}", call.now, SEARCHES_PER_MINUTE)


async def password_is_right(
    services: Services, caller: str, email: str, account: Account | None, login: str
) -> bool:
    """An address with no account takes as much work, and is limited in the same way."""

    def check() -> bool:
        if not (account and account.password_hash.startswith("$")):
            hash_password(login)
        return account is not None and password_matches(account, login)

    is_right = await services.throttle.hash(check)
    # Counted afterwards, so that any number of machines can attach at once with the right password.
    async with services.connected_for_visitor() as connection:
        for limit, subject in (limits.WRONG_PASSWORDS_FROM_CALLER, caller), (limits.WRONG_PASSWORDS, ""):
            await limits.count_attempt(
                connection, limit, f"{email} {subject}", services.clock(), counts=not is_right
            )
    return is_right


def check_invitation(settings: Settings, code: str) -> None:
    codes = [each.strip().encode() for each in settings.volunteers.invite_codes]
    if codes and not any(hmac.compare_digest(code.strip().encode(), each) for each in codes):
        raise AccountError(ErrorNumber.OTHER, "signing up takes a valid invitation code")


async def change_consent(
    connection: Connection, user_id: int, given: bool, hosts: bool, source: str, now: float
) -> None:
    """A withdrawal makes the export be written again, so giving consent is limited. Withdrawing never is."""
    was, hosts = await current_consent(connection, user_id), given and hosts
    if given > was.given or hosts > was.hosts:
        await limits.count_attempt(connection, limits.CONSENTS_GIVEN, user_id, now)
    if (given, hosts) != (was.given, was.hosts):
        await record_consent(connection, user_id, given=given, hosts=hosts, source=source, now=now)


async def found_team(services: Services, user_id: int, is_banned: bool, details: TeamDetails) -> int:
    if is_banned or services.project.settings.volunteers.disable_team_creation:
        raise AccountError(ErrorNumber.OTHER, "ask the project's operator to make the team")
    async with services.connected_for_visitor() as connection, connection.transaction():
        await limits.count_attempt(connection, limits.NEW_TEAMS, user_id, services.clock())
        return await create_team(connection, user_id, details, services.clock())
