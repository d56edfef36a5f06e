"""What the compiled scanner must do, in plain Python. It follows the same rules, and is slow."""

import math
import re

from musterd_ext.request import Kind, ScanError

# A comment, a declaration, or a tag. The text may end inside any of them.
TAG = re.compile(
    rb"<(?:!(?=--).*?(?:-->|\Z)|[!?][^>]*(?:>|\Z)|(/?)([-.0-9:\x3f-\xff]++)([^>]*+)(>|\Z))", re.DOTALL
)
VERSION = rb"\s*+(?:<core_client_version>[^<]*</core_client_version>\s*+)?+"
WRAPPER = re.compile(VERSION + rb"<!\[CDATA\[")
STDERR_END = re.compile(rb"\]\]>\s*(</stderr_out>)\s*(?:<file_info>|</result>\s*<(?!/stderr_txt>))")
ENTITIES = {b"lt": b"<", b"gt": b">", b"amp": b"&", b"quot": b'"', b"apos": b"'"}


def scan(root, text):
    reader = Reader(text)
    if reader.next_tag() != ("open", root.tag):
        raise ScanError
    return reader.fill(root, root.make())


class Reader:
    def __init__(self, text):
        self.text, self.at = text, 0

    def next_tag(self):
        while match := TAG.search(self.text, self.at):
            self.at = match.end()
            slash, name, rest, end = match.groups()
            if end:
                return "close" if slash else "empty" if rest.endswith(b"/") else "open", name
        raise ScanError

    def fill(self, parent, target):
        rules = {rule.tag: rule for rule in parent.children}
        while (tag := self.next_tag()) != ("close", parent.tag):
            form, name = tag
            if form != "close" and name in rules:
                self.read(rules[name], form == "empty", target)
            elif form == "open":
                self.content(name, nests=True)
        return target

    def read(self, rule, empty, target):
        if rule.kind == Kind.GROUP:
            if rule.attribute and getattr(target, rule.attribute) is None:
                setattr(target, rule.attribute, ())
            if not empty:
                self.fill(rule, target)
            return
        if rule.kind == Kind.RECORD:
            value = rule.make() if empty else self.fill(rule, rule.make())
        else:
            value = convert(rule, b"" if empty else self.content(rule.tag, stderr=rule.kind == Kind.STDERR))
        if value is not None and rule.max_count:
            value = (*(getattr(target, rule.attribute) or ()), value)
            if len(value) > rule.max_count:
                raise ScanError
        if value is not None:
            setattr(target, rule.attribute, value)

    def content(self, name, nests=False, stderr=False):
        start, end = self.at, (stderr and self.wrapped_stderr_end()) or self.end_tag(name, nests)
        self.at = end + len(b"</>" + name)
        return self.text[start:end]

    def end_tag(self, name, nests):
        depth = 1
        for match in re.compile(b"<(/?)" + re.escape(name) + b">").finditer(self.text, self.at):
            depth += -1 if match[1] else nests
            if depth == 0:
                return match.start()
        raise ScanError

    def wrapped_stderr_end(self):
        end = STDERR_END.search(self.text, self.at)
        if not (end and WRAPPER.match(self.text, self.at)):
            return None
        after_first_end = self.text[self.text.index(b"</stderr_out>", self.at) : end.start(1)]
        return None if re.search(b"<stderr_out>" + WRAPPER.pattern, after_first_end) else end.start(1)


def convert(rule, content):
    if rule.kind == Kind.RAW:
        return rule.make(content)
    content = content.strip()
    match rule.kind:
        case Kind.TEXT:
            return decode(content[: rule.max_bytes])
        case Kind.ESCAPED_TEXT:
            return decode(unescape(content[: rule.max_bytes]))
        case Kind.STDERR:
            return stderr(content, rule.max_bytes)
        case Kind.INT64:
            return clamp(int(content), 1 - 2**63, 2**63 - 1) if re.fullmatch(rb"-?\d+", content) else None
        case Kind.FLAG if not content:
            return True
    try:
        number = float(content)
    except ValueError:
        return None
    if len(content) > 400 or not math.isfinite(number):
        return None
    if rule.kind == Kind.INT32:
        return int(clamp(number, -(2**31), 2**31 - 1))
    return number != 0 if rule.kind == Kind.FLAG else clamp(number, -1e30, 1e30)


def stderr(content, max_bytes):
    content = re.sub(b"^" + VERSION, b"", content)
    if content.startswith(b"<![CDATA["):
        content = content.removeprefix(b"<![CDATA[").removesuffix(b"]]>").strip()
    message = re.match(rb"(<message>.*?</message>)?", content[:4096], re.DOTALL)[0]
    parts = [content.removeprefix(message).lstrip()]
    if opening := re.match(rb"<stderr_txt>\r?\n?", parts[0]):
        output, end, trailer = parts[0][opening.end() :].rpartition(b"</stderr_txt>")
        parts = [output.rstrip(), trailer.lstrip()] if end else [trailer]
    kept = unescape(b"\n".join(filter(None, parts)), lowest=128)[-max_bytes:]
    return decode(b"\n".join(filter(None, [unescape(message, lowest=128), kept])))


def unescape(text, lowest=0):
    def replace(match):
        if match[1]:
            return bytes([int(match[1])]) if lowest <= int(match[1]) < 256 else match[0]
        return match[0] if lowest else ENTITIES[match[2]]

    return re.sub(rb"&(?:#(\d{1,3})|(lt|gt|amp|quot|apos));", replace, text)


def decode(data):
    return data.decode(errors="replace").replace("\0", "\ufffd")


def clamp(number, lowest, highest):
    return min(max(number, lowest), highest)
