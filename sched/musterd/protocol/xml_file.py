"""Reads an XML file that a person wrote, and names the line of what is wrong with it."""

from lxml import etree

from musterd.errors import MusterdError


def parse_file(data: bytes, source: str, *roots: str, max_bytes: int) -> etree._Element:
    if len(data) > max_bytes:
        raise MusterdError(f"{source} is larger than {max_bytes // 1024} KB; shorten it")
    parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
    try:
        root = etree.fromstring(data, parser)
    except etree.XMLSyntaxError as error:
        raise MusterdError(f"{source}, line {error.lineno}: not well-formed XML: {error.msg}") from None
    for element in root.iter(etree.Element):
        element.tag = etree.QName(element).localname.lower()
    if root.tag not in roots:
        expected = " or ".join(f"<{name}>" for name in roots)
        raise error_at(source, root, f"expected {expected}, found <{root.tag!s}>")
    return root


def error_at(source: str, element: etree._Element, problem: str) -> MusterdError:
    return MusterdError(f"{source}, line {element.sourceline}: {problem}")
