"""The mail that volunteers get. Its links start with `master_url`, never with a name that a caller chose."""

from contextlib import suppress

from musterd.accounts import rate_limits as limits
from musterd.accounts.mail import check_recipient
from musterd.accounts.password_throttle import Throttled
from musterd.accounts.signed_links import MAILED_SECONDS, Purpose, make_link
from musterd.accounts.users import EMAIL_SETTLES_SECONDS, Account
from musterd.boinc.accounts import AccountError
from musterd.web.services import DatabaseAway
from musterd.web.xml_calls import Call

_LETTERS: dict[Purpose, tuple[str, str]] = {
    "confirm_sign_up": ("finish signing up", "To finish making your account"),
    "reset_password": (
        "choose a new password",
        "This address has an account. To choose a new password for it",
    ),
    "confirm_email": ("confirm your new address", "To make this the address of your account"),
    "confirm_deletion": ("delete your account", "To delete your account for good"),
}


async def allow_mail(call: Call, to: str) -> None:
    """Call it whether or not mail will follow, so that the limits reveal nothing."""
    check_recipient(to)
    async with call.connected() as connection:
        await limits.count_attempt(connection, limits.MAIL_FROM_CALLER, call.caller, call.now)
        await limits.count_attempt(connection, limits.MAIL_TO_ADDRESS, to, call.now)
    if call.services.mailer.is_full:
        raise Throttled


def send_link(call: Call, purpose: Purpose, account: Account | None, new_email: str = "") -> None:
    subject, start = _LETTERS[purpose]
    link = make_link(call.services.keys, purpose, account, call.now + MAILED_SECONDS, new_email)
    text = (
        f"{start}, open this link within two hours:\n\n{call.settings.server.master_url}{link}\n\n"
        "If you did not ask for this, ignore this message. Nothing has changed.\n"
    )
    call.services.mailer.send(
        call.settings, account.email if account and not new_email else new_email, subject, text
    )


async def tell_of_new_address(call: Call, old: Account) -> None:
    """Anyone can make an account for a stranger's address and move it, so a new account's mail is limited.

    An older one's is not, or a thief could use up a limit to hide the change.
    """
    if not call.settings.volunteers.smtp_host:
        return
    text = (
        f"Your account at {call.settings.server.master_url} now has another email address.\n\n"
        "If you did not change it, tell the project's operator within a week.\n"
    )
    with suppress(Throttled, AccountError, DatabaseAway):  # the change is made
        async with call.connected() as connection:
            created_at = await connection.fetchval("SELECT created_at FROM account WHERE id = $1", old.id)
        if call.now - created_at < EMAIL_SETTLES_SECONDS:
            await allow_mail(call, old.email)
        call.services.mailer.send(call.settings, old.email, "your email address was changed", text)
