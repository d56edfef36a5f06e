"""Reads a scheduler reply into structs. Replies are not quite XML: a bare `&` is common."""

from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.string cimport memchr, memcmp

from html import unescape

cdef enum:
    MAX_TAG = 40

cpdef enum Kind:
    TEXT
    RAW
    INTEGER
    NUMBER
    FLAG
    NESTED


cdef class Member:
    cdef bytes tag
    cdef str name
    cdef Kind kind
    cdef bint repeated
    cdef Reader inner

    def __init__(self, str tag, str name, Kind kind, bint repeated, Reader inner):
        if (kind == NESTED) != (inner is not None):
            raise ValueError("a nested member, and no other, has a reader")
        self.tag, self.name, self.kind, self.repeated, self.inner = tag.encode(), name, kind, repeated, inner

    cdef object value(self, const char* tag_end, const char* start, const char* end):
        if self.kind == NESTED:
            return self.inner.children(start, end)
        if self.kind == RAW:
            return trimmed(tag_end, end)
        cdef str text = trimmed(start, end)
        if self.kind == TEXT:
            return text if find(start, end, b"&") == NULL else unescape(text)
        if self.kind == FLAG:
            return text != "0"
        return int(text) if self.kind == INTEGER else float(text)


cdef class Reader:
    cdef object make
    cdef list by_tag_size

    def __init__(self, make, members):
        cdef Member member
        self.make = make
        self.by_tag_size = [[] for _ in range(MAX_TAG)]
        for member in members:
            self.by_tag_size[len(member.tag)].append(member)

    def read(self, bytes text not None, Py_ssize_t start, Py_ssize_t end):
        if not 0 <= start <= end <= len(text):
            raise ValueError("the range lies outside the text")
        cdef const char* data = text
        return self.children(data + start, data + end)

    cdef Member member(self, const char* tag, Py_ssize_t size):
        cdef Member member
        if size < MAX_TAG:
            for member in <list>self.by_tag_size[size]:
                if memcmp(<const char*>member.tag, tag, size) == 0:
                    return member
        return None

    cdef object children(self, const char* at, const char* end):
        cdef dict found = {}
        cdef const char* tag
        cdef const char* tag_end
        cdef const char* content
        cdef const char* content_end
        cdef Member member
        while (tag := find(at, end, b"<")) != NULL:
            tag += 1
            content = find(tag, end, b">")
            if content == NULL:
                raise ValueError("a tag is cut short")
            tag_end = tag
            while tag_end < content and tag_end[0] != b" " and tag_end[0] != b"/":
                tag_end += 1
            content += 1
            at = content_end = content
            if content[-2] != b"/" and tag_end > tag:
                content_end = find_end_tag(content, end, tag, tag_end - tag)
                if content_end == NULL:
                    raise ValueError(f"<{trimmed(tag, tag_end)[:MAX_TAG]}> is never closed")
                at = content_end + (tag_end - tag) + 3
            member = self.member(tag, tag_end - tag)
            if member is None:
                continue
            value = member.value(tag_end, content, content_end)
            if not member.repeated:
                found[member.name] = value
            elif member.name in found:
                (<list?>found[member.name]).append(value)
            else:
                found[member.name] = [value]
        return self.make(**found)


cdef inline const char* find(const char* at, const char* end, char wanted) noexcept:
    return <const char*>memchr(at, wanted, end - at)


cdef const char* find_end_tag(const char* at, const char* end, const char* tag, Py_ssize_t size) noexcept:
    while True:
        at = find(at, end, b"<")
        if at == NULL or end - at < size + 3:
            return NULL
        if at[1] == b"/" and at[size + 2] == b">" and memcmp(at + 2, tag, size) == 0:
            return at
        at += 1


cdef str trimmed(const char* start, const char* end):
    while start < end and 0 < start[0] <= 32:
        start += 1
    while start < end and 0 < end[-1] <= 32:
        end -= 1
    return PyUnicode_DecodeUTF8(start, end - start, "replace")
