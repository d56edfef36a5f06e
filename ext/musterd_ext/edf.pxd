cdef enum:
    REMEMBERED = 16


ctypedef struct Task:
    double deadline
    double duration
    double limit  # the later of its deadline and its projected end


cdef class Workload:
    cdef Task *tasks  # by deadline
    cdef double *free_at  # a heap of when each CPU is next free
    cdef int count
    cdef int ncpus
    cdef Task refused[REMEMBERED]
    cdef Py_ssize_t refusals
    cdef Task admitted

    cdef bint admits(self, double duration, double bound) noexcept nogil
    cpdef void add(self, double duration, double bound) noexcept
    cdef bint _simulate(self, double duration, double bound) noexcept nogil
    cdef void _settle(self) noexcept nogil
    cdef double _run(self, double duration) noexcept nogil
