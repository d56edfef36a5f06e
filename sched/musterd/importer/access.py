"""Who may sign up and make teams. A restriction that musterd cannot apply closes that way in."""

import re
from collections.abc import Callable
from pathlib import Path

from musterd.importer.report import Report
from musterd.text_files import read_text

_WEB, _RPC, _BOTH = "no_web_account_creation", "disable_account_creation_rpc", "disable_account_creation"
_STRING = r"""'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+\""""
_STRING_OR_COMMENT = re.compile(rf"({_STRING})|/\*.*?\*/|(?://|#)[^\n]*", re.DOTALL)
_DEFINITION = re.compile(
    rf"""(?:define\s*\(\s*['"](\w+)['"]\s*,|const\s+(\w+)\s*=)\s*((?:{_STRING}|[^;])*?)\s*\)?\s*;""",
    re.IGNORECASE,
)
_ALTERNATIVES = re.compile(r"""(['"])([/#~])\^?(?:\((?:\?:)?([^()]*)\)|([^()]*?))\$?\2[iDu]*\1""")
_CODE = re.compile(r"\^?((?:[\w@=, -]|\\[.+-])+)\$?")
_BANNED_DOMAINS = re.compile(r"""\$banned_email_domains\s*(?:\[\s*\])?\s*=[^;]*['"]""")
_WEB_SERVER_RULE = re.compile(
    r"^\s*(?:Require\s+(?!all\s+granted)|Deny\s+from)", re.IGNORECASE | re.MULTILINE
)
_FALSE = ("false", "0", "null", "''", '""')
_NO_TEAMS = ("DISABLE_TEAMS", "TEAM_CREATE_NEED_CREDIT")
_READ = ("INVITE_CODES", "REQUIRE_LOGIN", "USE_STOPFORUMSPAM", "LDAP_HOST", *_NO_TEAMS)

SWITCHES = (
    *(_WEB, _RPC, _BOTH, "disable_web_account_creation"),
    *("account_creation_rpc_require_consent", "disable_team_creation"),
)
"""The options of config.xml that close a way in."""


def restrict_access(
    folder: Path, text: Callable[[str], str], settings: dict[str, object], report: Report
) -> None:
    """Adds to `settings`, which has the plain options of config.xml. `text` reads any other."""

    def close(setting: str, what: str, why: str) -> None:
        settings[setting] = True
        report.leave(what, f"{why}, so the import sets {setting}")

    php = _php_code(folder, report)
    defined = _definitions(php)
    turned_on = {name for name, value in defined.items() if value.lower() not in _FALSE}
    if text("recaptcha_private_key"):
        close(_WEB, "config.xml <recaptcha_private_key>", "the sign-up form has no CAPTCHA")
    if _BANNED_DOMAINS.search(php):
        close(_BOTH, "project.inc $banned_email_domains", "sign-up takes any email address")
    for path in (folder / "html/user/.htaccess", folder / "cgi-bin/.htaccess"):
        if path.is_file() and _WEB_SERVER_RULE.search(read_text(path)):
            close(_BOTH, str(path.relative_to(folder)), "its rules belong in your web server")
    for name in _NO_TEAMS:
        if name in turned_on:
            close("disable_team_creation", f"project.inc {name}", "teams are made by anyone or by no one")
    if "USE_STOPFORUMSPAM" in turned_on:
        close(_BOTH, "project.inc USE_STOPFORUMSPAM", "sign-up is not checked against a list of spammers")
    if "LDAP_HOST" in turned_on:  # one more way to sign in, which keeps nobody out
        report.leave("project.inc LDAP_HOST", "its users need their keys, or passwords from `musterd user`")
    if php and defined.get("REQUIRE_LOGIN", _default_for_login(folder)).lower() not in _FALSE:
        settings.setdefault("require_login", True)

    codes: list[str] = []
    rpc_name = "INVITE_CODES_RPC" if "INVITE_CODES_RPC" in defined else "INVITE_CODES"
    for closed, name in (_WEB, "INVITE_CODES"), (_RPC, rpc_name):
        if name in defined and not settings.get(closed):
            codes += (listed := _codes(defined[name]))
            if not listed:
                close(
                    closed, f"project.inc {name}", "invite_codes takes exact codes, and this is no plain list"
                )
    if codes:
        settings["invite_codes"] = list(dict.fromkeys(codes))
        report.leave(
            "invitation codes as patterns", "each must be typed exactly, in the web form and in clients"
        )
    if settings.get(_WEB) and settings.get(_RPC):
        settings[_BOTH] = True
    if unread := [name for name in defined if name not in (*_READ, rpc_name)]:
        report.leave(f"project.inc {', '.join(reversed(unread))}", "they are for BOINC's web site")


def _definitions(php: str) -> dict[str, str]:
    """As in PHP, a constant's first counts."""
    return {match[1] or match[2]: match[3] for match in reversed(list(_DEFINITION.finditer(php)))}


def _default_for_login(folder: Path) -> str:
    """Older versions of BOINC have no such constant."""
    path = folder / "html/inc/util.inc"
    return _definitions(read_text(path)).get("REQUIRE_LOGIN", "false") if path.is_file() else "true"


def _php_code(folder: Path, report: Report) -> str:
    """Without comments. project.inc may include its neighbours."""
    if not (folder / "html/project/project.inc").is_file():
        report.leave(
            "invitation codes, if there are any", "html/project/project.inc is missing; see invite_codes"
        )
    paths = sorted(path for path in folder.glob("html/project/*") if path.suffix in (".inc", ".php"))
    texts = (read_text(path) for path in paths if path.is_file())
    return "\n".join(_STRING_OR_COMMENT.sub(lambda match: match[1] or "", text) for text in texts)


def _codes(expression: str) -> list[str]:
    """The words of a pattern such as `'/one|two/'` or `'/^(one|two)$/'`. Any other gives none."""
    if not (match := _ALTERNATIVES.fullmatch(expression)):
        return []
    found = [_CODE.fullmatch(word) for word in (match[3] or match[4] or "").split("|")]
    return [code[1].replace("\\", "") for code in found if code] if all(found) else []
