"""Turns a scheduler reply into nested dicts. Replies are not quite XML: a bare `&` is common."""

from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.string cimport memchr, memcmp

from html import unescape

cdef enum:
    MAX_DEPTH = 8
    C_TEXT = 1
    C_NESTED = 2
    C_RAW = 4
    C_REPEATED = 8

TEXT = C_TEXT
NESTED = C_NESTED
RAW = C_RAW
REPEATED = C_REPEATED


cdef inline const char* find(const char* at, const char* end, char wanted) noexcept:
    return <const char*>memchr(at, wanted, end - at)


cdef const char* find_end_tag(const char* at, const char* end, const char* name, Py_ssize_t size) noexcept:
    while True:
        at = find(at, end, b"<")
        if at == NULL or end - at < size + 3:
            return NULL
        if at[1] == b"/" and at[size + 2] == b">" and memcmp(at + 2, name, size) == 0:
            return at
        at += 1


cdef str trimmed(const char* start, const char* end):
    while start < end and 0 < start[0] <= 32:
        start += 1
    while start < end and 0 < end[-1] <= 32:
        end -= 1
    return PyUnicode_DecodeUTF8(start, end - start, "replace")


cdef str plain_text(const char* start, const char* end):
    cdef str text = trimmed(start, end)
    return text if find(start, end, b"&") == NULL else unescape(text)


cdef dict children(const char* at, const char* end, dict schema, int depth):
    cdef dict found = {}
    cdef const char* name
    cdef const char* name_end
    cdef const char* content
    cdef const char* content_end
    cdef int kind
    cdef tuple entry
    if depth > MAX_DEPTH:
        raise ValueError("elements are nested too deeply")
    while True:
        name = find(at, end, b"<")
        if name == NULL:
            return found
        name += 1
        content = find(name, end, b">")
        if content == NULL:
            raise ValueError("a tag is cut short")
        name_end = name
        while name_end < content and name_end[0] != b" " and name_end[0] != b"/":
            name_end += 1
        content += 1
        if content[-2] == b"/" or name_end == name:
            content_end = NULL
            at = content
        else:
            content_end = find_end_tag(content, end, name, name_end - name)
            if content_end == NULL:
                raise ValueError(f"<{trimmed(name, name_end)[:40]}> is never closed")
            at = content_end + (name_end - name) + 3
        entry = schema.get(name[:name_end - name])
        if entry is None:
            continue
        key = entry[0]
        kind = entry[1]
        if content_end == NULL:
            value = "1"
        elif kind & C_NESTED:
            value = children(content, content_end, <dict?>entry[2], depth + 1)
        elif kind & C_RAW:
            value = trimmed(name_end, content_end)
        else:
            value = plain_text(content, content_end)
        if not kind & C_REPEATED:
            found[key] = value
        elif key in found:
            (<list?>found[key]).append(value)
        else:
            found[key] = [value]


def read_elements(bytes text not None, Py_ssize_t start, Py_ssize_t end, dict schema not None):
    if not 0 <= start <= end <= len(text):
        raise ValueError("the range lies outside the text")
    cdef const char* data = text
    return children(data + start, data + end, schema, 0)
