"""Signing up, in and out, and resetting a password. No answer shows whether an address has an account."""

import asyncio
import re
import time

from aiohttp import web

from musterd.accounts import users
from musterd.accounts.consent import record_terms
from musterd.accounts.signed_links import Purpose, SpentLink, open_link
from musterd.accounts.users import Account
from musterd.boinc.accounts import check_new_password, clean_email, clean_name, login_hash
from musterd.community.site_files import terms_version
from musterd.errors import MusterdError
from musterd.settings import Settings
from musterd.web.account_checks import change_consent, check_invitation, password_is_right
from musterd.web.site import letters
from musterd.web.site.page import SOURCE, Missing, Page

REFUSAL_SECONDS = 0.25
"""The least that a wrong password takes, since imported hashes differ in cost from ours."""

_OWN_PAGE = re.compile(r"\w+\.php(\?[\w=&%.+-]*)?", re.ASCII)


def takes_sign_ups(settings: Settings) -> bool:
    volunteers = settings.volunteers
    return not (
        settings.server.disable_account_creation
        or settings.dispatch.ended
        or volunteers.no_web_account_creation
    )


def _require_open(page: Page) -> None:
    if not takes_sign_ups(page.settings):
        raise Missing("sign-up is closed here; the home page says more")


async def follow_link(page: Page, purpose: Purpose) -> tuple[Account | None, str]:
    async with page.connected() as connection:
        return await open_link(connection, page.services.keys, purpose, page.query.get("token", ""), page.now)


async def hashed(page: Page, password: str, email: str) -> str:
    return await page.services.throttle.hash(lambda: users.hash_password(login_hash(password, email)))


async def sign_up_form(page: Page) -> web.Response:
    _require_open(page)
    return page.render("sign_up", email="")


async def sign_up(page: Page) -> web.Response:
    _require_open(page)
    check_invitation(page.settings, page.field("invite_code"))
    email = clean_email(page.field("email"))
    if not page.has_mail:
        await _create(page, email)
        return page.redirect("login_form.php", done="signed-up")
    await letters.allow_mail(page, email)
    async with page.connected() as connection:
        account = await users.find_account(connection, email)
    letters.send_link(
        page, "reset_password" if account else "confirm_sign_up", account, "" if account else email
    )
    return page.redirect("./", done="mail")


async def confirm_sign_up_form(page: Page) -> web.Response:
    _require_open(page)
    return page.render("sign_up", email=(await follow_link(page, "confirm_sign_up"))[1])


async def confirm_sign_up(page: Page) -> web.Response:
    _require_open(page)
    if not (account := await _create(page, (await follow_link(page, "confirm_sign_up"))[1])):
        raise SpentLink
    await page.sign_in(account)
    return page.redirect("home.php")


async def _create(page: Page, email: str) -> Account | None:
    name, password = clean_name(page.field("name"), "name"), check_new_password(page.field("new_password"))
    if email in name.lower():
        raise MusterdError("a name may be published, so it cannot hold the email address; choose another")
    if page.site.terms and "terms" not in page.form:
        raise MusterdError("to take part, you have to agree to the terms of use")
    password_hash = await hashed(page, password, email)
    async with page.connected() as connection, connection.transaction():
        account = await users.create_account(
            connection, email, now=page.now, name=name, password_hash=password_hash
        )
        if account:
            await record_terms(connection, account.id, terms_version(page.site.terms), SOURCE, page.now)
            await change_consent(connection, account.id, "statistics" in page.form, False, SOURCE, page.now)
    return account


async def sign_in_form(page: Page) -> web.Response:
    return page.render("sign_in", is_open=takes_sign_ups(page.settings))


async def sign_in(page: Page) -> web.Response:
    email, start = clean_email(page.field("email")), time.monotonic()
    async with page.connected() as connection:
        account = await users.find_account(connection, email)
    login = login_hash(page.field("password"), email)
    try:
        if not (await password_is_right(page.services, page.caller, email, account, login) and account):
            raise MusterdError("the email address or the password is wrong")
    except Exception:
        await asyncio.sleep(start + REFUSAL_SECONDS - time.monotonic())
        raise
    await page.sign_in(account)
    wanted = page.query.get("next", "")
    return page.redirect(wanted if _OWN_PAGE.fullmatch(wanted) else "home.php")


async def sign_out(page: Page) -> web.Response:
    await page.sign_out()
    return page.redirect("./")


async def forgotten_form(page: Page) -> web.Response:
    return page.render("forgotten")


async def mail_reset_link(page: Page) -> web.Response:
    if not page.has_mail:
        raise MusterdError("this project sends no mail")
    await letters.allow_mail(page, email := clean_email(page.field("email")))
    async with page.connected() as connection:
        if account := await users.find_account(connection, email):
            letters.send_link(page, "reset_password", account)
    return page.redirect("login_form.php", done="reset")


async def reset_form(page: Page) -> web.Response:
    return page.render("confirm", purpose="reset_password", link=await follow_link(page, "reset_password"))


async def reset(page: Page) -> web.Response:
    account, _ = await follow_link(page, "reset_password")
    assert account
    await set_password(page, account, account.email, check_new_password(page.field("new_password")))
    return page.redirect("home.php", done="password")


async def set_password(page: Page, account: Account, email: str, password: str) -> None:
    """Only this browser is signed in afterwards."""
    password_hash = await hashed(page, password, email)
    async with page.connected() as connection:
        account = await users.set_login(
            connection, account, email, password_hash, page.now, "new_key" in page.form
        )
    await page.sign_in(account)
