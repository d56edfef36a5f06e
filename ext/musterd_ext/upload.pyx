"""Reads an upload's header, if it is as the stock client writes it for a whole file."""

from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memchr, memcmp, memcpy, strlen

include "request_span.pxi"

cdef enum:
    MAX_NAME_BYTES = 255
    MD5_DIGITS = 32


cdef inline bint take_tag(Span* rest, const char* tag) noexcept:
    rest[0] = skip_space(rest[0])
    return skip_word(rest, tag)


cdef bint take_word(Span* rest, Span* word) noexcept:
    """Moves past printable ASCII, up to a space or a tag."""
    word.start = rest.start
    while length(rest[0]) and b" " < rest.start[0] < 0x7f and rest.start[0] != b"<":
        rest.start += 1
    word.end = rest.start
    return length(word[0]) > 0


cdef bint skip_version(Span* rest, const char* start, const char* end) noexcept:
    """Moves past the element if it comes next. False if it holds more than a number."""
    cdef int64_t number
    return not take_tag(rest, start) or (take_number(rest, 9, &number) and skip_word(rest, end))


cdef bint take_last_number(Span* name, Py_ssize_t most_digits, int64_t* value) noexcept:
    """Cuts an underscore and a number off the end."""
    cdef Span digits = Span(name.end, name.end)
    while digits.start > name.start and is_digit(digits.start[-1]):
        digits.start -= 1
    if digits.start == name.start or digits.start[-1] != b"_":
        return False
    name.end = digits.start - 1
    return take_number(&digits, most_digits, value)


cdef bint is_md5(Span word) noexcept:
    cdef Py_ssize_t n
    for n in range(length(word)):
        if not (is_digit(word.start[n]) or b"a" <= word.start[n] <= b"f"):
            return False
    return length(word) == MD5_DIGITS


def scan_upload(bytes body not None, Py_ssize_t max_header_bytes):
    """The name, its four parts, the certificate, the size limit, the MD5 and the file; or None."""
    cdef Span whole = span_of(body), rest = head(whole, max_header_bytes), name, certificate, md5, task, job
    cdef int64_t max_nbytes, nbytes, job_id, replica, number
    if not (
        skip_word(&rest, "<data_server_request>")
        and skip_version(&rest, "<core_client_major_version>", "</core_client_major_version>")
        and skip_version(&rest, "<core_client_minor_version>", "</core_client_minor_version>")
        and skip_version(&rest, "<core_client_release>", "</core_client_release>")
        and take_tag(&rest, "<file_upload>") and take_tag(&rest, "<file_info>")
        and take_tag(&rest, "<name>") and take_word(&rest, &name) and skip_word(&rest, "</name>")
        and take_tag(&rest, "<xml_signature>") and take_tag(&rest, "") and take_word(&rest, &certificate)
        and take_tag(&rest, "</xml_signature>")
        and take_tag(&rest, "<max_nbytes>") and take_number(&rest, 18, &max_nbytes)
        and skip_word(&rest, "</max_nbytes>") and take_tag(&rest, "</file_info>")
        and take_tag(&rest, "<nbytes>") and take_number(&rest, 18, &nbytes) and skip_word(&rest, "</nbytes>")
        and take_tag(&rest, "<md5_cksum>") and take_word(&rest, &md5) and skip_word(&rest, "</md5_cksum>")
        and take_tag(&rest, "<offset>0</offset>") and take_tag(&rest, "<data>")
        and (skip_word(&rest, "\n") or skip_word(&rest, "\r\n"))
    ):
        return None
    rest.end, task = whole.end, name
    if not (
        length(rest) == nbytes <= max_nbytes and is_md5(md5) and length(name) <= MAX_NAME_BYTES
        and find_byte(name, b"/") == NULL and find_byte(name, b"\\") == NULL
        and take_last_number(&task, 9, &number) and take_last_number(&task, 18, &job_id)
    ):
        return None
    job = task
    if not (take_last_number(&job, 9, &replica) and length(job)):
        return None
    return (
        (bytes_of(name), bytes_of(task).decode("ascii"), job_id, replica, number),
        bytes_of(certificate),
        max_nbytes,
        bytes_of(md5).decode("ascii"),
        bytes_of(rest),
    )
