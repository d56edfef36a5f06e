"""A user's own account: credit, details, consent, keys, data and deletion."""

import asyncpg
from aiohttp import web

from musterd.accounts import rate_limits as limits
from musterd.accounts import users
from musterd.accounts.consent import current_consent, record_terms
from musterd.accounts.own_computers import daily_credit
from musterd.accounts.personal_data import personal_data
from musterd.accounts.teams import teams_by_id
from musterd.accounts.users import Account, account_of
from musterd.accounts.web_sessions import open_session
from musterd.boinc.accounts import check_new_password, clean_email, clean_name, login_hash
from musterd.clock import DAY
from musterd.community.site_files import terms_version
from musterd.errors import MusterdError
from musterd.web.account_checks import change_consent, password_is_right
from musterd.web.services import DatabaseAway
from musterd.web.site import letters
from musterd.web.site.page import HEADERS, SOURCE, Missing, Page
from musterd.web.site.sign_in import follow_link, set_password

LOGIN_TOKEN_SECONDS = DAY


async def _require_password(page: Page, account: Account) -> None:
    login = login_hash(page.field("password"), account.email)
    if not await password_is_right(page.services, page.caller, account.email, account, login):
        raise MusterdError("the password is wrong")


async def overview(page: Page) -> web.Response:
    user, terms = page.user, terms_version(page.site.terms)
    async with page.connected() as connection:
        earned = await daily_credit(connection, user, page.now)
        teams = await teams_by_id(connection, [user["team_id"]]) if user["team_id"] else []
        has_agreed = not terms or (await current_consent(connection, user["id"])).terms == terms
    most = max(earned)
    bars = "".join(
        f"M{day}.5 100v-{max(100 * each / most, 1):.0f}" for day, each in enumerate(earned) if each
    )
    return page.render("account", teams=teams, has_agreed=has_agreed, earned=earned, most=most, bars=bars)


async def agree(page: Page) -> web.Response:
    async with page.connected() as connection:
        await record_terms(connection, page.user["id"], terms_version(page.site.terms), SOURCE, page.now)
    return page.redirect("home.php", done="saved")


async def settings(page: Page, **shown: str) -> web.Response:
    async with page.connected() as connection:
        return page.render(
            "settings", consent=await current_consent(connection, page.user["id"]), shown=shown
        )


async def save_details(page: Page) -> web.Response:
    await _save_details(page, page.user)
    return page.redirect("edit_user_info_form.php", done="saved")


async def _save_details(page: Page, user: asyncpg.Record) -> None:
    async with page.connected() as connection, connection.transaction():
        await users.rename_account(connection, user["id"], clean_name(page.field("name"), "name"))
        await users.set_details(connection, user["id"], country=page.field("country"), url=page.field("url"))
        given, hosts = "statistics" in page.form, "hosts" in page.form
        await change_consent(connection, user["id"], given, hosts, SOURCE, page.now)


async def _new_user(page: Page) -> asyncpg.Record:
    async with page.connected() as connection:
        if user := await users.user_with_key(connection, page.query.get("auth", "")):
            return user
    raise Missing("no account has this key; sign in instead")


async def finish_form(page: Page) -> web.Response:
    """The Manager opens this page. Older ones give the account's key."""
    if not page.query.get("auth"):
        if await page.find_visitor():
            return page.redirect("edit_user_info_form.php")
        return page.redirect("login_form.php", next="edit_user_info_form.php", done="attached")
    user = await _new_user(page)
    async with page.connected() as connection:
        return page.render("finish", user=user, consent=await current_consent(connection, user["id"]))


async def finish(page: Page) -> web.Response:
    await _save_details(page, user := await _new_user(page))
    await page.sign_in(account_of(user))
    return page.redirect("home.php", done="saved")


async def change_password(page: Page) -> web.Response:
    password = check_new_password(page.field("new_password"))
    await _require_password(page, account := account_of(page.user))
    await set_password(page, account, account.email, password)
    return page.redirect("edit_user_info_form.php", done="password")


async def change_email(page: Page) -> web.Response:
    email, account = clean_email(page.field("email")), account_of(page.user)
    if email == account.email:
        raise MusterdError("that is your address already")
    users.check_email_is_settled(page.user["email_changed_at"], page.now)
    await _require_password(page, account)
    async with page.connected() as connection:
        await limits.count_attempt(connection, limits.EMAIL_CHANGES, account.id, page.now)
        is_taken = await users.find_account(connection, email) is not None
    if not page.has_mail:
        return await _set_email(page, account, email)
    await letters.allow_mail(page, email)
    if not is_taken:
        letters.send_link(page, "confirm_email", account, email)
    return page.redirect("edit_user_info_form.php", done="new-email")


async def confirm_email_form(page: Page) -> web.Response:
    return page.render("confirm", purpose="confirm_email", link=await follow_link(page, "confirm_email"))


async def confirm_email(page: Page) -> web.Response:
    """The password is asked again, since clients hash it with the address."""
    account, email = await follow_link(page, "confirm_email")
    assert account
    await _require_password(page, account)
    return await _set_email(page, account, email)


async def _set_email(page: Page, account: Account, email: str) -> web.Response:
    await set_password(page, account, email, page.field("password"))
    await letters.tell_of_new_address(page, account)
    return page.redirect("edit_user_info_form.php", done="email")


async def show_keys(page: Page) -> web.Response:
    """The key can change the password, so a session alone does not show it."""
    await _require_password(page, account := account_of(page.user))
    async with page.connected() as connection:
        token = await open_session(connection, account, page.now + LOGIN_TOKEN_SECONDS, "login ")
    return await settings(page, key=account.authenticator, weak_key=account.weak_authenticator, token=token)


async def download(page: Page) -> web.StreamResponse:
    async with page.connected() as connection:
        await limits.count_attempt(connection, limits.DOWNLOADS, page.user["id"], page.now)
    kind = {"Content-Type": "application/json", "Content-Disposition": 'attachment; filename="my-data.json"'}
    response = web.StreamResponse(headers=HEADERS | kind)
    await response.prepare(page.request)
    try:
        async for piece in personal_data(page.connected, page.user["id"]):
            await response.write(piece.encode())
    except (DatabaseAway, ConnectionError):
        if page.request.transport:  # so that the browser does not take a part for the whole
            page.request.transport.abort()
    return response


async def delete(page: Page) -> web.Response:
    users.check_email_is_settled(page.user["email_changed_at"], page.now)
    await _require_password(page, account := account_of(page.user))
    if page.has_mail:
        await letters.allow_mail(page, account.email)
        letters.send_link(page, "confirm_deletion", account)
        return page.redirect("edit_user_info_form.php", done="mail")
    if "sure" not in page.form:
        raise MusterdError("tick the box to delete your account")
    return await _erase(page, account)


async def confirm_deletion_form(page: Page) -> web.Response:
    return page.render(
        "confirm", purpose="confirm_deletion", link=await follow_link(page, "confirm_deletion")
    )


async def confirm_deletion(page: Page) -> web.Response:
    account, _ = await follow_link(page, "confirm_deletion")
    assert account
    await _require_password(page, account)
    return await _erase(page, account)


async def _erase(page: Page, account: Account) -> web.Response:
    async with page.services.connected_for_long() as connection:
        await users.erase_account(connection, account.id, page.now)
    await page.sign_out()
    return page.redirect("./", done="deleted")
