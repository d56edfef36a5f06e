"""Takes out of an HTTP request's head the two parts that clients vary, so that the rest can be cached."""

from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memchr, memcmp, memcpy, strlen

from musterd_ext.text cimport Text, put_span

include "request_span.pxi"


cdef inline bint is_name_byte(byte c) noexcept:
    return is_digit(c) or b"a" <= c | 0x20 <= b"z" or c == b"_" or c == b"."


cdef Span file_name(Span head) noexcept:
    """The letters, digits, underscores and dots at the end of a GET's target."""
    cdef Span name = Span(head.start, head.start)
    cdef const byte* space
    if skip_word(&head, "GET "):
        space = find_byte(head, b" ")
        if space != NULL:
            name = Span(space, space)
            while name.start > head.start and is_name_byte(name.start[-1]):
                name.start -= 1
    return name


cdef Span length_header(Span rest, int64_t* value) noexcept:
    """The first plain Content-Length, with the line end before it."""
    cdef const byte* start
    while skip_past(&rest, "\r\n"):
        start = rest.start - 2
        if (
            (skip_word(&rest, "Content-") or skip_word(&rest, "content-"))
            and (skip_word(&rest, "Length: ") or skip_word(&rest, "length: "))
            and take_number(&rest, 18, value)
            and starts_with(rest, "\r\n")
        ):
            return Span(start, rest.start)
    value[0] = 0
    return Span(rest.end, rest.end)


def split_head(bytes data not None, Py_ssize_t size):
    """What is left of the head in `data[:size]`, the name of the file asked for, and the body's length."""
    cdef Span whole = head(span_of(data), max(size, 0)), name = file_name(whole)
    cdef int64_t body_length
    cdef Span header = length_header(Span(name.end, whole.end), &body_length)
    cdef Text rest = Text.__new__(Text)
    put_span(rest, <const char*>whole.start, name.start - whole.start)
    put_span(rest, <const char*>name.end, header.start - name.end)
    put_span(rest, <const char*>header.end, whole.end - header.end)
    return rest.since(0), bytes_of(name).decode("ascii"), body_length
