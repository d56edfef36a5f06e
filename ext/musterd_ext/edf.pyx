"""Whether a host that runs the earliest deadline first can take one more task. Times count from now."""

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.math cimport NAN, fmax
from libc.string cimport memset

cdef enum:
    CAPACITY = 4096
    MAX_CPUS = 4096

MAX_TASKS = CAPACITY


cdef class Workload:
    """Past MAX_TASKS, the tasks with the latest deadlines are left out."""

    def __cinit__(self, ncpus, double work_buffer, tasks):
        cdef double deadline, remaining
        self.ncpus = max(1, min(ncpus, MAX_CPUS))
        self.tasks = <Task *>PyMem_Malloc(CAPACITY * sizeof(Task))
        self.free_at = <double *>PyMem_Malloc(self.ncpus * sizeof(double))
        if self.tasks == NULL or self.free_at == NULL:
            raise MemoryError
        unfinished = [(deadline, remaining) for deadline, remaining in tasks if remaining > 0]
        unfinished.sort()
        for deadline, remaining in unfinished[:CAPACITY]:
            self.tasks[self.count] = Task(deadline - work_buffer, remaining, 0)
            self.count += 1
        self._settle()

    def __dealloc__(self):
        PyMem_Free(self.tasks)
        PyMem_Free(self.free_at)

    def fits(self, double duration, double bound):
        return self.admits(duration, bound)

    cdef bint admits(self, double duration, double bound) noexcept nogil:
        """True if the job ends within its bound, makes no task late, and no late task later."""
        cdef Py_ssize_t i
        if bound == self.admitted.deadline and duration <= self.admitted.duration:
            return True
        for i in range(min(self.refusals, <Py_ssize_t>REMEMBERED)):
            if duration >= self.refused[i].duration and bound <= self.refused[i].deadline:
                return False
        if self._simulate(duration, bound):
            self.admitted.deadline = bound
            self.admitted.duration = duration
            return True
        i = <size_t>self.refusals % REMEMBERED
        self.refused[i].deadline = bound
        self.refused[i].duration = duration
        self.refusals += 1
        return False

    cpdef void add(self, double duration, double bound) noexcept:
        """Counts a job that is being sent."""
        cdef int place = self.count
        while place > 0 and self.tasks[place - 1].deadline > bound:
            if place < CAPACITY:
                self.tasks[place] = self.tasks[place - 1]
            place -= 1
        if place < CAPACITY:
            self.tasks[place] = Task(bound, duration, 0)
            self.count = min(self.count + 1, <int>CAPACITY)
            self._settle()

    cdef bint _simulate(self, double duration, double bound) noexcept nogil:
        cdef int i = 0
        memset(self.free_at, 0, self.ncpus * sizeof(double))
        while i < self.count and self.tasks[i].deadline <= bound:
            self._run(self.tasks[i].duration)
            i += 1
        if not self._run(duration) <= bound:
            return False
        while i < self.count:
            if self._run(self.tasks[i].duration) > self.tasks[i].limit:
                return False
            i += 1
        return True

    cdef void _settle(self) noexcept nogil:
        cdef int i
        self.admitted.deadline = NAN
        memset(self.free_at, 0, self.ncpus * sizeof(double))
        for i in range(self.count):
            self.tasks[i].limit = fmax(self.tasks[i].deadline, self._run(self.tasks[i].duration))

    cdef double _run(self, double duration) noexcept nogil:
        """Gives a task to the CPU that is free first, and returns when it ends."""
        cdef double end = self.free_at[0] + duration
        cdef int parent = 0, child = 1
        while child < self.ncpus:
            if child + 1 < self.ncpus and self.free_at[child + 1] < self.free_at[child]:
                child += 1
            if end <= self.free_at[child]:
                break
            self.free_at[parent] = self.free_at[child]
            parent = child
            child = 2 * child + 1
        self.free_at[parent] = end
        return end
