from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_GET_SIZE
from libc.stdint cimport int64_t
from libc.string cimport memcpy, strlen


cdef class Text:
    cdef char *data
    cdef Py_ssize_t size, room

    cdef int grow(self, Py_ssize_t more) except -1
    cdef int integer(self, int64_t number) except -1
    cdef int decimal(self, double number) except -1
    cdef int escaped(self, str text, Py_ssize_t limit) except -1
    cdef bytes since(self, Py_ssize_t start)


cdef inline int put_span(Text out, const char *start, Py_ssize_t size) except -1:
    if size > out.room - out.size:
        out.grow(size)
    memcpy(out.data + out.size, start, size)
    out.size += size
    return 0


cdef inline int put(Text out, const char *literal) except -1:
    return put_span(out, literal, strlen(literal))


cdef inline int put_bytes(Text out, object value) except -1:
    cdef bytes checked = <bytes?>value
    return put_span(out, PyBytes_AS_STRING(checked), PyBytes_GET_SIZE(checked))
