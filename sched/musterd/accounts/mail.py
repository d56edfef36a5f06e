"""Sends mail through the operator's SMTP server, in a thread of its own."""

import logging
import smtplib
import ssl
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from email.errors import MessageError
from email.headerregistry import Address
from email.message import EmailMessage
from email.utils import formatdate, make_msgid

from musterd.boinc.accounts import AccountError, ErrorNumber
from musterd.settings import Settings

MAX_WAITING = 200
SMTP_SECONDS = 20

_PORTS = {"starttls": 587, "tls": 465, "none": 25}

log = logging.getLogger(__name__)


def check_recipient(email: str) -> None:
    """Accounts allow more than mail does, such as a comma, which would name a second recipient."""
    with suppress(ValueError, MessageError, IndexError, AttributeError):  # the parser raises all of these
        if Address(addr_spec=email).addr_spec == email:
            return
    raise AccountError(ErrorNumber.BAD_EMAIL, "mail cannot be sent to that address; check its spelling")


class Mailer:
    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="mail")
        self._waiting: set[Future[None]] = set()

    @property
    def is_full(self) -> bool:
        """Ask before it is known whether there will be a message, so that a refusal reveals nothing."""
        return len(self._waiting) >= MAX_WAITING

    def send(self, settings: Settings, to: str, subject: str, text: str) -> None:
        """Returns at once, so that the time taken reveals nothing. A failure is logged."""
        if self.is_full:
            log.error("cannot send mail through %s: too many messages wait", settings.volunteers.smtp_host)
            return
        self._waiting.add(delivery := self._thread.submit(self._deliver, settings, to, subject, text))
        delivery.add_done_callback(self._waiting.discard)

    def _deliver(self, settings: Settings, to: str, subject: str, text: str) -> None:
        try:
            check_recipient(to)
            _send(settings, to, subject, text)
        except Exception as error:  # nobody else would see it
            cause = str(error).replace(to, "ADDRESS")
            log.error("cannot send mail through %s: %s", settings.volunteers.smtp_host, cause)


def _send(settings: Settings, to: str, subject: str, text: str) -> None:
    mail, project = settings.volunteers, " ".join(settings.server.long_name.split())
    message = EmailMessage()
    message["From"] = Address(project, addr_spec=mail.mail_from)
    message["To"] = to
    message["Subject"] = f"{project}: {subject}"
    message["Date"] = formatdate()
    message["Message-ID"] = make_msgid(domain=mail.mail_from.partition("@")[2])
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(text)
    address = mail.smtp_host, mail.smtp_port or _PORTS[mail.smtp_security]
    with (
        smtplib.SMTP_SSL(*address, timeout=SMTP_SECONDS, context=ssl.create_default_context())
        if mail.smtp_security == "tls"
        else smtplib.SMTP(*address, timeout=SMTP_SECONDS)
    ) as server:
        if mail.smtp_security == "starttls":
            server.starttls(context=ssl.create_default_context())
        if mail.smtp_user:
            server.login(mail.smtp_user, mail.smtp_password)
        server.send_message(message)
