# cython: cdivision=True
"""A growing buffer for replies, and text written as the client's parser reads it."""

from cpython.conversion cimport PyOS_double_to_string
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from libc.math cimport floor, signbit
from libc.stdint cimport int64_t, uint64_t


cdef class Text:
    def __cinit__(self):
        self.grow(256)

    def __dealloc__(self):
        PyMem_Free(self.data)

    cdef int grow(self, Py_ssize_t more) except -1:
        cdef Py_ssize_t room = 2 * (self.size + more)
        cdef char *data = <char *>PyMem_Realloc(self.data, room)
        if data == NULL:
            raise MemoryError
        self.data, self.room = data, room
        return 0

    cdef int integer(self, int64_t number) except -1:
        cdef char digits[20]
        cdef int at = 20
        cdef uint64_t rest = -<uint64_t>number if number < 0 else <uint64_t>number
        while rest or at == 20:
            at -= 1
            digits[at] = c"0" + rest % 10
            rest //= 10
        if number < 0:
            put(self, "-")
        return put_span(self, digits + at, 20 - at)

    cdef int decimal(self, double number) except -1:
        """As `%f`."""
        if number == floor(number) and number < 1e15 and not signbit(number):
            self.integer(<int64_t>number)
            return put(self, ".000000")
        cdef char *digits = PyOS_double_to_string(number, b"f", 6, 0, NULL)
        try:
            return put(self, digits)
        finally:
            PyMem_Free(digits)

    cdef int escaped(self, str text, Py_ssize_t limit) except -1:
        """As `escape`. A negative limit is none."""
        cdef bytes encoded = text.encode("utf-8", "replace")
        cdef const unsigned char *source = encoded
        cdef Py_ssize_t n, start = self.size, whole = self.size
        cdef unsigned char c
        if 6 * len(encoded) > self.room - self.size:
            self.grow(6 * len(encoded))
        for n in range(len(encoded)):
            c = source[n]
            if c & 0xC0 != 0x80:  # a character starts here
                whole = self.size
            if c == c"&":
                put(self, "&amp;")
            elif c == c"<":
                put(self, "&lt;")
            elif c == c">":
                put(self, "&gt;")
            elif c == c'"':
                put(self, "&quot;")
            elif c >= c" " or c == c"\t" or c == c"\n" or c == c"\r":
                self.data[self.size] = c" " if c == c"\n" or c == c"\r" else c
                self.size += 1
            if 0 <= limit < self.size - start:
                self.size = whole
                break
        return 0

    cdef bytes since(self, Py_ssize_t start):
        return self.data[start:self.size]


def escape(str text not None, limit=None):
    """`text` as the content of a one-line element, cut to at most `limit` bytes.

    Line ends become spaces, since old clients read by line. Other control characters are dropped.
    """
    cdef Text out = Text.__new__(Text)
    out.escaped(text, -1 if limit is None else limit)
    return out.since(0)
