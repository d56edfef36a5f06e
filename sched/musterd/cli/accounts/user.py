"""`musterd user`: volunteers' accounts."""

import secrets
import sys
import time
from typing import Annotated

import typer

from musterd.accounts.admin import list_users
from musterd.accounts.bans import ban_user, unban_user
from musterd.accounts.revoke_credit import revoke_user_credit
from musterd.accounts.signed_links import ISSUED_SECONDS, make_link
from musterd.accounts.teams import set_team, team_id_for
from musterd.accounts.users import (
    account_by_id,
    create_account,
    erase_account,
    find_account,
    hash_password,
    rename_account,
    set_login,
    set_password,
)
from musterd.boinc.accounts import MIN_PASSWORD_LENGTH, clean_email, clean_name, login_hash
from musterd.cli.arguments import UserArgument, for_user
from musterd.cli.common import JsonOption, in_project, open_project
from musterd.cli.listing import PAGE, AfterOption, LimitOption, print_page
from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.project.keys import Keys
from musterd.results.trust import set_vouched

command = typer.Typer(help="Manage volunteers' accounts.", no_args_is_help=True)

TrustOption = Annotated[bool, typer.Option(help="Whether a result of this user can settle a job alone.")]
NewKeyOption = Annotated[
    bool,
    typer.Option("--new-key", help="Replace the account key too, as after a theft. Hosts must attach again."),
]


@command.command()
def add(
    email: Annotated[str, typer.Argument(help="The account's email address.")],
    name: Annotated[str, typer.Option(help="Shown in the client. Default: Volunteer and the id.")] = "",
    password: Annotated[str, typer.Option(help="Lets the user attach without the key.")] = "",
    team: Annotated[str, typer.Option(help="The team to join. It is made if it is new.")] = "",
    trust: TrustOption = True,
) -> None:
    """Make an account and print its key."""
    email = clean_email(email)
    name = name and clean_name(name, "user name")
    team = team and clean_name(team, "team name")
    _check_password(password)
    password_hash = password and hash_password(login_hash(password, email))
    account = in_project(
        create_account,
        email,
        now=time.time(),
        name=name,
        password_hash=password_hash,
        team=team,
        vouched=trust,
    )
    if account is None:
        raise MusterdError(f"{email} already has an account: `musterd user key {email}` prints its key")
    print(account.authenticator)


@command.command("trust")
def vouch(user: UserArgument, trust: TrustOption = True) -> None:
    """Vouch for an account, so that its results need no second opinion."""

    async def change(connection: Connection, user_id: int) -> int:
        await set_vouched(connection, user_id, trust, time.time())
        return user_id

    user_id = for_user(user, change)
    print(f"Results of user {user_id} now {'settle jobs alone' if trust else 'have to earn trust'}.")


@command.command()
def key(
    email: Annotated[str, typer.Argument(help="The account's email address.")],
    weak: Annotated[bool, typer.Option("--weak", help="The key for machines that others can read.")] = False,
) -> None:
    """Print an account's key."""
    email = clean_email(email)
    account = in_project(find_account, email)
    if account is None:
        raise MusterdError(f"{email} has no account: make one with `musterd user add {email}`")
    print(account.weak_authenticator if weak else account.authenticator)


@command.command("list")
def list_accounts(after: AfterOption = 0, limit: LimitOption = PAGE, as_json: JsonOption = False) -> None:
    """List accounts."""
    rows = in_project(list_users, after=after, limit=limit)
    print_page(rows, as_json, limit)


@command.command()
def rename(user: UserArgument, name: Annotated[str, typer.Argument(help="The new name.")]) -> None:
    """Change the name that the client shows, and the statistics export if the user is in it."""
    for_user(user, rename_account, clean_name(name, "user name"))


@command.command()
def reset_password(
    user: UserArgument,
    password: Annotated[str, typer.Option(help="Default: a random one, which is printed.")] = "",
    new_key: NewKeyOption = False,
) -> None:
    """Give an account a new password. Its weak key changes with it."""
    _check_password(password)
    chosen = password or secrets.token_urlsafe(12)
    for_user(user, set_password, chosen, new_key)
    print("Changed the password." if password else chosen)


@command.command()
def reset_link(user: UserArgument) -> None:
    """Print a link with which a user chooses a new password. It works once, within a day."""
    project, account = open_project(), for_user(user, account_by_id)
    if account is None or "@" not in account.email:
        raise MusterdError(f"user {user} has been deleted")
    server = project.settings.server
    link = make_link(Keys.load(project.keys_folder), "reset_password", account, time.time() + ISSUED_SECONDS)
    print((server.master_url or f"http://127.0.0.1:{server.port}/") + link)
    if not server.master_url:
        print("No master_url is set: start the link with the address that the user knows.", file=sys.stderr)


@command.command()
def set_email(
    user: UserArgument,
    email: Annotated[str, typer.Argument(help="The new address.")],
    new_key: NewKeyOption = False,
) -> None:
    """Change a user's email address, and print a reset link, since a password holds for one address."""
    email = clean_email(email)

    async def change(connection: Connection, user_id: int) -> None:
        account, other = await account_by_id(connection, user_id), await find_account(connection, email)
        assert account
        if other and other.id != user_id:
            raise MusterdError(f"{email} is the address of user {other.id}")
        # A client would still get the key with the old address's hash.
        await set_login(connection, account, email, "", 0.0, new_key)

    for_user(user, change)
    print("Changed the address. The user has to choose a password again, with this link:", file=sys.stderr)
    reset_link(email)


@command.command("set-team")
def change_team(
    user: UserArgument,
    team: Annotated[str, typer.Argument(help='A team, which is made if it is new, or "" for none.')],
) -> None:
    """Move a user to a team, even a closed one. Credit stays with the team for which it was earned."""
    name = team and clean_name(team, "team name")

    async def change(connection: Connection, user_id: int) -> None:
        await set_team(
            connection, user_id, await team_id_for(connection, name, time.time()) if name else None
        )

    for_user(user, change)


@command.command()
def ban(user: UserArgument) -> None:
    """Refuse all of a user's hosts, present and future, and give their tasks to others."""
    print(f"Banned user {user}. Tasks freed: {for_user(user, ban_user, time.time())}.")


@command.command()
def unban(user: UserArgument) -> None:
    """Serve a banned user's hosts again, except those with a ban of their own."""
    for_user(user, unban_user)


@command.command()
def revoke_credit(
    user: UserArgument,
    yes: Annotated[bool, typer.Option("--yes", help="It cannot be undone.")] = False,
) -> None:
    """Take all of a user's credit from them, their hosts and their team."""

    async def revoke(connection: Connection, user_id: int) -> float:
        if not yes:
            raise MusterdError(
                f"revoking the credit of user {user_id} cannot be undone; add --yes to go ahead"
            )
        return await revoke_user_credit(connection, user_id, time.time())

    print(f"Revoked {for_user(user, revoke):,.2f} credit.")


@command.command()
def delete(
    user: UserArgument,
    yes: Annotated[bool, typer.Option("--yes", help="It cannot be undone.")] = False,
) -> None:
    """Erase a user's personal data and shut their hosts out. Their results and bare credit stay."""

    async def erase(connection: Connection, user_id: int) -> int:
        if not yes:
            raise MusterdError(f"erasing user {user_id} cannot be undone; add --yes to go ahead")
        await erase_account(connection, user_id, time.time())
        return user_id

    print(f"Erased user {for_user(user, erase)}.")


def _check_password(password: str) -> None:
    if 0 < len(password) < MIN_PASSWORD_LENGTH:
        raise MusterdError(f"--password needs at least {MIN_PASSWORD_LENGTH} characters")
