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
# With BOINC's defaults. None of these keeps anyone from taking part, so none closes sign-up.
_NOT_APPLIED = {
    "REQUIRE_LOGIN": ("true", "anyone may read the pages of teams, and of the users who have consented"),
    "USE_STOPFORUMSPAM": ("false", "addresses are not checked against a list of spammers"),
    "LDAP_HOST": ("false", "its users need their keys, or new passwords from `musterd user`"),
}


def restrict_access(
    folder: Path, text: Callable[[str], str], settings: dict[str, object], report: Report
) -> None:
    """Adds to `settings`, which has the plain options of config.xml. `text` reads any other."""

    def close(setting: str, what: str, why: str) -> None:
        settings[setting] = True
        report.leave(what, f"{why}, so the import sets {setting}")

    php = _php_code(folder, report)
    defined = {match[1] or match[2]: match[3] for match in reversed(list(_DEFINITION.finditer(php)))}
    if text("recaptcha_private_key"):
        close(_WEB, "config.xml <recaptcha_private_key>", "the sign-up form has no CAPTCHA")
    if _BANNED_DOMAINS.search(php):
        close(_BOTH, "project.inc $banned_email_domains", "sign-up takes any email address")
    for path in (folder / "html/user/.htaccess", folder / "cgi-bin/.htaccess"):
        if path.is_file() and _WEB_SERVER_RULE.search(read_text(path)):
            close(_BOTH, str(path.relative_to(folder)), "its rules belong in your web server")
    for name in _NO_TEAMS:
        if defined.get(name, "0").lower() not in _FALSE:
            close("disable_team_creation", f"project.inc {name}", "teams are made by anyone or by no one")

    for name, (default, why) in _NOT_APPLIED.items():
        if php and defined.get(name, default).lower() not in _FALSE:
            report.leave(f"project.inc {name}", why)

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
    if unread := [
        name for name in defined if not name.startswith(("INVITE_CODES", *_NO_TEAMS, *_NOT_APPLIED))
    ]:
        report.leave(f"project.inc {', '.join(reversed(unread))}", "they are for BOINC's web site")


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
