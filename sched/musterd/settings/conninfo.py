"""libpq's other form of a DSN: `host=db dbname=jobs password='two words'`."""

import re
from urllib.parse import quote, urlencode

_PAIR = re.compile(r"\s*+(\w++)\s*+=\s*+(?:'((?:\\.|[^'\\])*+)'|((?:\\.|[^\s\\])*+))\s*+")


def as_url(dsn: str) -> str:
    """Text in any other form is returned as it is."""
    if not re.fullmatch(f"(?:{_PAIR.pattern})++", dsn):
        return dsn
    given = {name: re.sub(r"\\(.)", r"\1", quoted or plain) for name, quoted, plain in _PAIR.findall(dsn)}
    path, authority = quote(given.pop("dbname", ""), safe=""), ""
    if given.get("host"):
        hosts, ports = given.pop("host").split(","), given.pop("port", "").split(",")
        if len(ports) not in (1, len(hosts)):
            raise ValueError("it must name one port, or one for each host")
        names = (f"[{host}]" if ":" in host else quote(host, safe="") for host in hosts)
        pairs = zip(names, ports * len(hosts), strict=False)
        authority = ",".join(f"{name}:{quote(port, safe='')}".rstrip(":") for name, port in pairs)
    return f"postgresql://{authority}/{path}?{urlencode(given, quote_via=quote)}".rstrip("?")
