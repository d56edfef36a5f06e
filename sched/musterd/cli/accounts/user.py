"""`musterd user`: volunteers' accounts."""

import secrets
import time
from typing import Annotated

import typer

from musterd.accounts.admin import find_user_id, list_users
from musterd.accounts.bans import ban_user, unban_user
from musterd.accounts.revoke_credit import revoke_user_credit
from musterd.accounts.users import (
    create_account,
    erase_account,
    find_account,
    hash_password,
    rename_account,
    set_password,
)
from musterd.boinc.accounts import MIN_PASSWORD_LENGTH, clean_email, clean_name, login_hash
from musterd.cli.common import JsonOption, open_project, with_connection
from musterd.cli.listing import PAGE, AfterOption, LimitOption, print_page
from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.results.trust import set_vouched

command = typer.Typer(help="Manage volunteers' accounts.", no_args_is_help=True)

User = Annotated[str, typer.Argument(help="An email address or an id.")]
TrustOption = Annotated[bool, typer.Option(help="Whether a result of this user can settle a job alone.")]


@command.command()
def add(
    email: Annotated[str, typer.Argument(help="The account's email address.")],
    name: Annotated[str, typer.Option(help="Shown in the client. Default: Volunteer and the id.")] = "",
    password: Annotated[str, typer.Option(help="Lets the user attach without the key.")] = "",
    team: Annotated[str, typer.Option(help="The team to join. It is made if it is new.")] = "",
    trust: TrustOption = True,
) -> None:
    """Make an account and print its key."""
    project = open_project()
    email = clean_email(email)
    name = name and clean_name(name, "user name")
    team = team and clean_name(team, "team name")
    _check_password(password)
    password_hash = password and hash_password(login_hash(password, email))
    account = with_connection(
        project,
        lambda connection: create_account(
            connection,
            email,
            now=time.time(),
            name=name,
            password_hash=password_hash,
            team=team,
            vouched=trust,
        ),
    )
    if account is None:
        raise MusterdError(f"{email} already has an account: `musterd user key {email}` prints its key")
    print(account.authenticator)


@command.command("trust")
def vouch(user: User, trust: TrustOption = True) -> None:
    """Vouch for an account, so that its results need no second opinion."""

    async def change(connection: Connection) -> int:
        user_id = await find_user_id(connection, user)
        await set_vouched(connection, user_id, trust, time.time())
        return user_id

    user_id = with_connection(open_project(), change)
    print(f"Results of user {user_id} now {'settle jobs alone' if trust else 'have to earn trust'}.")


@command.command()
def key(
    email: Annotated[str, typer.Argument(help="The account's email address.")],
    weak: Annotated[bool, typer.Option("--weak", help="The key for machines that others can read.")] = False,
) -> None:
    """Print an account's key."""
    email = clean_email(email)
    account = with_connection(open_project(), lambda connection: find_account(connection, email))
    if account is None:
        raise MusterdError(f"{email} has no account: make one with `musterd user add {email}`")
    print(account.weak_authenticator if weak else account.authenticator)


@command.command("list")
def list_accounts(after: AfterOption = 0, limit: LimitOption = PAGE, as_json: JsonOption = False) -> None:
    """List accounts."""
    rows = with_connection(
        open_project(), lambda connection: list_users(connection, after=after, limit=limit)
    )
    print_page(rows, as_json, limit)


@command.command()
def rename(user: User, name: Annotated[str, typer.Argument(help="The new name.")]) -> None:
    """Change the name that the client shows, and the statistics export if the user is in it."""
    name = clean_name(name, "user name")

    async def change(connection: Connection) -> None:
        await rename_account(connection, await find_user_id(connection, user), name)

    with_connection(open_project(), change)


@command.command()
def reset_password(
    user: User,
    password: Annotated[str, typer.Option(help="Default: a random one, which is printed.")] = "",
) -> None:
    """Give an account a new password. Its key stays, and its weak key changes."""
    _check_password(password)
    chosen = password or secrets.token_urlsafe(12)

    async def reset(connection: Connection) -> None:
        await set_password(connection, await find_user_id(connection, user), chosen)

    with_connection(open_project(), reset)
    print("Changed the password." if password else chosen)


@command.command()
def ban(user: User) -> None:
    """Refuse all of a user's hosts, present and future, and give their tasks to others."""

    async def shut_out(connection: Connection) -> int:
        return await ban_user(connection, await find_user_id(connection, user), time.time())

    print(f"Banned {user}. Tasks freed: {with_connection(open_project(), shut_out)}.")


@command.command()
def unban(user: User) -> None:
    """Serve a banned user's hosts again, except those with a ban of their own."""

    async def let_in(connection: Connection) -> None:
        await unban_user(connection, await find_user_id(connection, user))

    with_connection(open_project(), let_in)


@command.command()
def revoke_credit(
    user: User,
    yes: Annotated[bool, typer.Option("--yes", help="It cannot be undone.")] = False,
) -> None:
    """Take all of a user's credit from them, their hosts and their team."""

    async def revoke(connection: Connection) -> float:
        user_id = await find_user_id(connection, user)
        if not yes:
            raise MusterdError(
                f"revoking the credit of user {user_id} cannot be undone; add --yes to go ahead"
            )
        return await revoke_user_credit(connection, user_id, time.time())

    print(f"Revoked {with_connection(open_project(), revoke):,.2f} credit.")


@command.command()
def delete(
    user: User,
    yes: Annotated[bool, typer.Option("--yes", help="It cannot be undone.")] = False,
) -> None:
    """Erase a user's personal data and shut their hosts out. Their results and bare credit stay."""

    async def erase(connection: Connection) -> int:
        user_id = await find_user_id(connection, user)
        if not yes:
            raise MusterdError(f"erasing user {user_id} cannot be undone; add --yes to go ahead")
        await erase_account(connection, user_id, time.time())
        return user_id

    print(f"Erased user {with_connection(open_project(), erase)}.")


def _check_password(password: str) -> None:
    if 0 < len(password) < MIN_PASSWORD_LENGTH:
        raise MusterdError(f"--password needs at least {MIN_PASSWORD_LENGTH} characters")
