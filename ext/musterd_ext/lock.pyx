"""A lock between processes that survives the death of its holder."""

import os


cdef class Lock:
    cdef int initialize(self) except -1:
        cdef int error = lock_init(self.shared)
        if error:
            raise OSError(error, os.strerror(error))
        return 0

    cpdef int acquire(self) except -1:
        cdef int error = lock_acquire(self.shared, self.fd)
        if error:
            raise OSError(error, os.strerror(error))
        return 0

    cpdef void release(self) noexcept:
        lock_release(self.shared, self.fd)
