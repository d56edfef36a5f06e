"""Signing up and in, passwords, addresses and deletion, through the pages' forms."""

import datetime
import gzip
import ipaddress
import json
import ssl

import pytest
from aiosmtpd.smtp import AuthResult
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from lxml import etree

from musterd.accounts import mail as mailing
from musterd.accounts import personal_data, rate_limits
from musterd.accounts.signed_links import MAILED_SECONDS
from musterd.boinc.accounts import login_hash
from musterd.clock import DAY, HOUR
from musterd.errors import MusterdError
from musterd.monitoring.statistics_export import StatisticsTask, export_folder
from musterd.retention.abandoned import CleanUpTask
from musterd.web.site.page import SESSION_SECONDS
from tests.support.backend import START, Backend
from tests.support.site import PASSWORD, mail_server
from tests.support.volunteers import open_volunteers
from tests.support.web import eventually

ANN, SETTINGS = "ann@example.org", "edit_user_info_form.php"


async def test_sign_up_by_mail_records_the_terms_and_makes_an_account_that_clients_find(
    visitor, mail, site_file, musterd, connection
):
    site_file("terms_of_use.txt", "Be kind.")
    ann = await visitor().fill("signup.php", "Mail me a link", email=" Ann@Example.org ")
    letter = await mail.next()
    assert (letter.to, letter.headers["From"]) == ([ANN], "Test <project@example.org>")
    assert await connection.fetchval("SELECT count(*) FROM account") == 0
    await ann.fill(letter.link, "Make my account", name="Ann", new_password=PASSWORD)
    assert ann.status == 400 and "agree to the terms" in ann.words
    await ann.submit("Make my account", new_password="short", terms="on")
    assert "a password needs 6" in ann.words.lower()
    await ann.submit("Make my account", new_password=PASSWORD, statistics="on")
    assert ann.url.name == "home.php" and "not agreed" not in ann.words
    assert await ann.error("lookup_account", email_addr=ANN, passwd_hash=login_hash(PASSWORD, ANN)) == 0
    assert "has been used" in (await visitor().open(letter.link)).words

    site_file("terms_of_use.txt", "Be very kind.")
    await ann.fill("home.php", "I agree")
    first, second = await musterd.json("consent", "list", "--terms")
    assert first["terms"] != second["terms"] and first["source"] == second["source"] == "the project's pages"
    assert [(row["given"], row["hosts"]) for row in await musterd.json("consent", "list")] == [(True, False)]


async def test_invitation_codes_and_closed_sign_up(visitor, configure, connection):
    guest, form = visitor(), {"email": ANN, "name": "Ann", "new_password": PASSWORD}
    call = {"email_addr": "bo@example.org", "passwd_hash": "f" * 32, "user_name": "Bo"}
    configure(invite_codes='["oak", "elm"]')
    assert (
        "invitation" in (await guest.fill("signup.php", "Make my account", invite_code="ash", **form)).words
    )
    assert await guest.error("create_account", **call) == -1
    assert (await guest.call("get_project_config")).find("client_account_creation_disabled") is not None
    assert await connection.fetchval("SELECT count(*) FROM account") == 0
    await guest.submit("Make my account", invite_code=" elm ", **form)
    assert await (await guest.sign_in(ANN)).is_signed_in()
    assert await guest.error("create_account", invite_code="oak", **call) == 0

    configure(invite_codes="[]", disable_account_creation_rpc="true")
    assert await guest.error("create_account", **call) == -208
    assert "closed" not in (await guest.open("")).words
    configure(no_web_account_creation="true")
    assert "Sign-up is closed" in (await guest.open("")).words
    assert (await guest.open("signup.php")).status == 404
    configure(ended="true")
    assert "This project has ended" in (await guest.open("")).words and "boinc_scheduler" in guest.text


@pytest.mark.parametrize("has_mail", [True, False])
async def test_no_form_answers_differently_for_an_address_with_an_account(
    member, visitor, mail, configure, has_mail
):
    await member("ann")
    bo, guest = await member("bobby"), visitor()
    forms = [(guest, "login_form.php", "Sign in", {"password": "wrong"})]
    if has_mail:
        forms += [(guest, page, "Mail me a link", {}) for page in ("signup.php", "get_passwd.php")]
        forms.append((bo, SETTINGS, "Change my address", {"password": PASSWORD}))
    else:
        configure(smtp_host="")
        forms.append((guest, "signup.php", "Make my account", {"name": "A", "new_password": "another"}))
    for browser, page, button, fields in forms:
        answers = set()
        for email in ANN, "nobody@example.org":
            await browser.fill(page, button, email=email, **fields)
            answers.add((browser.status, browser.url, browser.text.replace(email, "")))
        assert len(answers) == 1, page
    assert await (await guest.sign_in(ANN)).is_signed_in()


async def test_sessions_end_at_sign_out_at_a_new_password_and_with_time(member, visitor, musterd, clock):
    ann = await member("ann")
    copy, other = visitor(), await visitor().sign_in(ANN)
    copy.session.cookie_jar.update_cookies(ann.session.cookie_jar.filter_cookies(ann.base), ann.base)
    assert await copy.is_signed_in()
    await ann.fill("home.php", "Sign out")
    assert [await each.is_signed_in() for each in (ann, copy, other)] == [False, False, True]

    await ann.sign_in(ANN)
    await ann.fill(SETTINGS, "Change my password", password="wrong", new_password="second secret")
    assert "password is wrong" in ann.words and await other.is_signed_in()
    await ann.submit("Change my password", password=PASSWORD, new_password="second secret")
    assert await ann.is_signed_in() and not await other.is_signed_in()
    assert (await other.sign_in(ANN)).status == 400

    await musterd("user", "reset-password", ANN, "--password", PASSWORD)
    assert not await ann.is_signed_in()
    assert await (await ann.sign_in(ANN)).is_signed_in()
    clock.now += SESSION_SECONDS
    assert not await ann.is_signed_in()


async def test_sign_in_leads_back_to_our_own_pages_only(member, visitor):
    await member("ann")
    login = {"email": ANN, "password": PASSWORD}
    assert (await visitor().fill("prefs.php?subset=global", "Sign in", **login)).url.query[
        "subset"
    ] == "global"
    ann = visitor()
    await ann.fill(f"login_form.php?next=//{ann.base.authority}/team.php", "Sign in", **login)
    assert ann.url.name == "home.php"


async def test_a_reset_link_works_once_and_expires(member, visitor, mail, clock):
    ann, guest = await member("ann"), visitor()

    async def link():
        await guest.open("get_passwd.php")
        await guest.submit("Mail me a link", {"Host": "elsewhere.example"}, email=ANN)
        return (await mail.next()).link

    late = await link()
    assert late.startswith(f"{guest.base}reset_password.php?")
    clock.now += MAILED_SECONDS
    first, second = await link(), await link()
    for spent in late, first[:-3], first.replace("reset_password", "confirm_deletion"):
        assert "has expired" in (await guest.open(spent)).words
    await guest.fill(first, "Save", new_password="second secret")
    assert await guest.is_signed_in() and not await ann.is_signed_in()
    for spent in first, second:
        assert "has expired" in (await guest.open(spent)).words
    assert await (await ann.sign_in(ANN, "second secret")).is_signed_in()


async def test_the_operator_issues_links_and_changes_addresses_and_teams(member, visitor, musterd):
    ann, guest = await member("ann"), visitor()
    await member("bobby")
    assert "sends no mail" in (await guest.open("get_passwd.php")).words
    link = (await musterd("user", "reset-link", ANN)).out.strip().rpartition("/")[2]
    assert await (await guest.fill(link, "Save", new_password="second secret")).is_signed_in()

    assert "user 2" in await musterd.refused("user", "set-email", ANN, "bobby@example.org")
    link = (await musterd("user", "set-email", ANN, "New@example.org")).out.strip().rpartition("/")[2]
    assert not await guest.is_signed_in()
    await guest.fill(link, "Save", new_password="third secret")
    await musterd("user", "set-team", 1, "Owls")
    assert "Owls" in (await ann.sign_in("new@example.org", "third secret")).words
    await musterd("user", "set-team", 1, "")
    assert "Owls" not in (await ann.open("home.php")).words


@pytest.mark.parametrize("way", ["settings", "link", "reset-password", "set-email"])
async def test_a_new_key_shuts_out_whoever_had_the_old_one(member, visitor, musterd, way):
    ann, chosen = await member("ann"), {"new_password": "second secret", "new_key": "on"}
    await ann.fill(SETTINGS, "Change my password", password=PASSWORD, new_password=PASSWORD)
    assert await ann.error("am_get_info", account_key=ann.key) == 0
    if way == "settings":
        await ann.submit("Change my password", password=PASSWORD, **chosen)
    elif way == "link":
        await ann.fill(
            (await musterd("user", "reset-link", 1)).out.strip().rpartition("/")[2], "Save", **chosen
        )
    else:
        await musterd("user", way, 1, *([ANN] if way == "set-email" else []), "--new-key")
    assert await ann.is_signed_in() == (way in ("settings", "link"))
    assert await ann.error("am_get_info", account_key=ann.key) == -136
    for old in PASSWORD, ann.key:
        assert (await visitor().sign_in(ANN, old)).status == 400
    assert await ann.error("am_get_info", account_key=(await musterd("user", "key", ANN)).out.strip()) == 0


async def test_a_password_does_not_outlast_the_operator_s_change_of_address(member, musterd):
    ann, new = await member("ann"), "new@example.org"
    assert "No master_url" in (await musterd("user", "set-email", ANN, new)).err
    assert await ann.error("lookup_account", email_addr=new, passwd_hash=login_hash(PASSWORD, ANN)) == -206


async def test_word_of_a_new_address_is_limited_only_for_new_accounts(visitor, mail, clock):
    guest = visitor()

    async def make():
        made = await guest.call("create_account", email_addr=ANN, passwd_hash="f" * 32, user_name="A")
        return made.findtext("authenticator")

    async def move(key):
        assert await guest.error("am_set_info", account_key=key, email_addr=f"{key}@example.org") == 0

    async def count_letters():
        await guest.fill("signup.php", "Mail me a link", email="last@example.org")
        count = 0
        while (await mail.next()).to == [ANN]:
            count += 1
        return count

    most = rate_limits.MAIL_TO_ADDRESS.most
    for _ in range(most + 2):
        await move(await make())
    assert await count_letters() == most
    key = await make()
    clock.now += 7 * DAY
    for _ in range(most):
        await guest.fill("get_passwd.php", "Mail me a link", email=ANN)
    await move(key)
    assert await count_letters() == most + 1


async def test_a_full_mail_queue_reveals_no_account(member, visitor, mail, monkeypatch):
    await member("ann")
    monkeypatch.setattr(mailing, "MAX_WAITING", 0)
    for email in ANN, "nobody@example.org":
        assert (await visitor().fill("get_passwd.php", "Mail me a link", email=email)).status == 429


async def test_a_new_address_is_confirmed_and_the_old_one_is_told(member, visitor, mail, clock):
    ann, new = await member("ann"), "new@example.org"
    await ann.fill(SETTINGS, "Change my address", email=new, password=PASSWORD)
    letter = await mail.next()
    assert letter.to == [new] and ANN in (await ann.open(SETTINGS)).words
    assert (await ann.fill(letter.link, "Confirm", password="wrong")).status == 400
    assert new in (await ann.submit("Confirm", password=PASSWORD)).words
    assert (await mail.next()).to == [ANN]
    assert await ann.error("lookup_account", email_addr=new, passwd_hash=login_hash(PASSWORD, new)) == 0
    assert "for a week" in (await ann.submit("Mail me a link to delete it", password=PASSWORD)).words.lower()
    clock.now += 7 * DAY
    assert "Check your mail" in (await ann.submit("Mail me a link to delete it", password=PASSWORD)).words


async def test_wrong_passwords_and_mail_are_limited(member, visitor, mail, clock):
    await member("ann")
    guest = visitor()
    for email in ANN, "nobody@example.org":
        tries = [(await guest.sign_in(email, "wrong")).status for _ in range(11)]
        assert tries == [400] * rate_limits.WRONG_PASSWORDS_FROM_CALLER.most + [429]
        asked = [(await guest.fill("get_passwd.php", "Mail me a link", email=email)).status for _ in range(6)]
        assert asked == [200] * rate_limits.MAIL_TO_ADDRESS.most + [429]
    assert (await guest.sign_in(ANN)).status == 429
    assert await guest.error("lookup_account", email_addr=ANN, passwd_hash=login_hash(PASSWORD, ANN)) == -183
    clock.now += HOUR
    assert await (await guest.sign_in(ANN)).is_signed_in()
    assert [(await mail.next()).to for _ in range(5)] == [[ANN]] * 5
    for address in "a,b@example.org", "a@example.org\nBcc: b@example.org":
        assert (await guest.fill("signup.php", "Mail me a link", email=address)).status == 400


def certificate(folder):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=mail")
    today, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, today - day, today + day)
    signed = builder.add_extension(address, False).sign(key, hashes.SHA256())
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    path = folder / "mail.pem"
    path.write_bytes(
        signed.public_bytes(pem) + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    )
    return path


async def test_mail_logs_in_over_tls_and_checks_the_certificate(
    visitor, configure, tmp_path, monkeypatch, caplog
):
    context, guest = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), visitor()
    context.load_cert_chain(path := certificate(tmp_path))

    def check(server, session, envelope, mechanism, login):
        return AuthResult(success=tuple(login) == (b"me", b"mail secret"))

    async def logged():
        return "cannot send mail" in caplog.text

    async with mail_server(tls_context=context, auth_required=True, authenticator=check) as server:
        with pytest.raises(MusterdError, match="master_url"):
            configure(**server.settings)
        configure(
            master_url=guest.base, smtp_security="starttls", smtp_user="me", smtp_password="mail secret"
        )
        await guest.fill("signup.php", "Mail me a link", email="first@example.org")
        await eventually(logged)
        assert "CERTIFICATE_VERIFY_FAILED" in caplog.text and "first@" not in caplog.text
        monkeypatch.setenv("SSL_CERT_FILE", str(path))
        await guest.fill("signup.php", "Mail me a link", email=ANN)
        assert (await server.next()).to == [ANN]


async def test_the_manager_finishes_an_account_and_an_installer_uses_a_login_token(member, visitor, clock):
    ann = await member("ann")
    keyless = await visitor().open("account_finish.php")
    assert "Your account is ready" in keyless.words
    assert (await keyless.submit("Sign in", email=ANN, password=PASSWORD)).url.name == SETTINGS
    assert (await keyless.open("account_finish.php")).url.name == SETTINGS
    other = await visitor().fill(f"account_finish.php?auth={ann.key}", "Save and sign in", name="Annie")
    assert other.url.name == "home.php" and "Annie" in other.words
    assert ann.key not in (await ann.fill(SETTINGS, "Show my keys", password="wrong")).text
    await ann.submit("Show my keys", password=PASSWORD)
    key, weak, token = (ann.page.get_element_by_id(name).text for name in ("key", "weak-key", "token"))
    assert (key, weak) == (ann.key, ann.account.weak_authenticator)
    found = await ann.call("login_token_lookup", user_id=1, token=token)
    assert (found.findtext("authenticator"), found.findtext("user_name")) == (key, "Annie")
    (cookie,) = ann.session.cookie_jar
    assert await ann.error("login_token_lookup", user_id=1, token=cookie.value) == -136
    clock.now += DAY
    assert await ann.error("login_token_lookup", user_id=1, token=token) == -136


async def test_data_is_downloaded_and_a_deletion_is_listed_for_sixty_days(
    member, project, pool, connection, clock, monkeypatch, musterd
):
    monkeypatch.setattr(personal_data, "_TASKS", personal_data._TASKS.replace("LIMIT 100", "LIMIT 2"))
    clock.now = START
    ann = await member("ann")
    await ann.fill(
        SETTINGS, "Save", country="New Zealand", url="example.org/ann", statistics="on", hosts="on"
    )
    async with open_volunteers(project, pool, connection) as world:
        await connection.execute("UPDATE account SET vouched = true")
        await world.submit(3, credit=5)
        host = await world.site.host(ann.key, {"domain_name": "kitchen"})
        await host.call()
        assert await world.work(host, 3) == 3

    async def exported(days=0):
        async with Backend(project, pool) as backend:
            backend.now = clock.now + days * DAY
            await backend.step(CleanUpTask, StatisticsTask)
        read = {path.stem: gzip.decompress(path.read_bytes()) for path in export_folder(project).glob("*.gz")}
        ids = "*/id/text() | */cpid/text() | */host_cpid/text()"
        return {name: etree.fromstring(xml).xpath(ids) for name, xml in read.items()}

    await musterd("submitter", "add", ANN, "--owner", "Ann")
    data = json.loads((await ann.fill(SETTINGS, "Download my data")).text)
    assert data["submitter"][0]["owner"] == "Ann"
    assert (data["account"]["email"], data["account"]["url"]) == (ANN, "https://example.org/ann")
    assert data["hosts"][0]["description"]["host_info"]["domain_name"] == "kitchen"
    assert [task["credit"] for task in data["tasks"]] == [5, 5, 5] and data["statistics_consent"][0]["given"]
    assert ann.key not in ann.text and "argon2" not in ann.text

    before = await exported()
    assert "Tick the box" in (await ann.fill(SETTINGS, "Delete my account", password=PASSWORD)).words
    assert "has been deleted" in (await ann.submit("Delete my account", password=PASSWORD, sure="on")).words
    assert not await ann.is_signed_in() and await ann.error("am_get_info", account_key=ann.key) == -136
    after = await exported(59)
    assert len(before["user"]) == len(before["host"]) == 2 and after["user"] == after["host"] == []
    assert (after["user_deleted"], after["host_deleted"]) == (before["user"], before["host"])
    assert not any((await exported(61)).values())
    tables = await connection.fetch("SELECT tablename FROM pg_tables WHERE schemaname = current_schema")
    rows = [row[0] for (table,) in tables for row in await connection.fetch(f"SELECT t::text FROM {table} t")]
    assert [
        row for row in rows if any(word in row for word in ("Ann", "ann@", "/ann", "Zealand", "kitchen"))
    ] == []
