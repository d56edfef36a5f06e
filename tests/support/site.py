"""A visitor of the public pages who fills in their forms, and a mail server."""

import asyncio
import email
import email.policy
import re
from contextlib import asynccontextmanager
from types import SimpleNamespace

from aiohttp import ClientSession, CookieJar
from aiosmtpd.smtp import SMTP
from lxml import etree, html
from yarl import URL

PASSWORD = "first secret"


class Visitor:
    """Keeps cookies and follows redirects. `text` is the last page, and `words` what it says."""

    def __init__(self, url):
        self.base = self.url = URL(str(url))
        self.session = ClientSession(cookie_jar=CookieJar(unsafe=True))

    async def __aenter__(self):
        return self

    async def __aexit__(self, *exception):
        await self.session.close()

    async def open(self, target, data=None, headers=None):
        method = "GET" if data is None else "POST"
        url = self.base.join(URL(str(target)))
        async with self.session.request(method, url, data=data, headers=headers) as response:
            self.status, self.url, self.text = response.status, response.url, await response.text()
        assert self.status < 500, self.text
        return self

    @property
    def page(self):
        return html.fromstring(self.text)

    @property
    def words(self):
        return " ".join(" ".join(self.page.find(".//main").itertext()).split())

    async def submit(self, button, headers=None, **changes):
        """Presses a button of the open page. A list gives several values, and None unticks a box."""
        (pressed,) = self.page.xpath("//button[. = $text]", text=button)
        form, fields = next(pressed.iterancestors("form")), {}
        assert changes.keys() <= set(form.inputs.keys())
        for name, value in form.form_values():
            fields.setdefault(name, []).append(value)
        fields |= changes | ({pressed.get("name"): ""} if pressed.get("name") else {})
        listed = ((name, each) for name, v in fields.items() for each in (v if isinstance(v, list) else [v]))
        data = [(name, str(value)) for name, value in listed if value is not None]
        return await self.open(self.url.join(URL(form.action or str(self.url))), data, headers)

    async def fill(self, target, button, **changes):
        await self.open(target)
        return await self.submit(button, **changes)

    async def sign_in(self, address, password=PASSWORD):
        return await self.fill("login_form.php", "Sign in", email=address, password=password)

    async def is_signed_in(self):
        return (await self.open("home.php")).url.name == "home.php"

    async def call(self, script, **query):
        """A web RPC's reply."""
        async with self.session.get(self.base / f"{script}.php", params=query) as response:
            assert response.status == 200
            return etree.fromstring(await response.read())

    async def error(self, script, **query):
        return int((await self.call(script, **query)).findtext("error_num") or 0)


@asynccontextmanager
async def mail_server(**options):
    """Takes the options of aiosmtpd's `SMTP`. `await server.next()` is the next message."""
    messages = asyncio.Queue()

    async def take(server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        text = message.get_content()
        link = re.search(r"http\S+", text)[0]
        messages.put_nowait(SimpleNamespace(to=envelope.rcpt_tos, headers=message, text=text, link=link))
        return "250 OK"

    handler = SimpleNamespace(handle_DATA=take)
    async with await asyncio.get_running_loop().create_server(
        lambda: SMTP(handler, hostname="localhost", **options), "127.0.0.1", 0
    ) as server:
        settings = {"smtp_host": "127.0.0.1", "smtp_port": server.sockets[0].getsockname()[1]}
        yield SimpleNamespace(
            settings=settings | {"smtp_security": "none", "mail_from": "project@example.org"},
            next=lambda: asyncio.wait_for(messages.get(), 60),
        )
