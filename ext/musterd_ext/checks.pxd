from libc.stdint cimport int32_t, int64_t

from musterd_ext.edf cimport Workload
from musterd_ext.layout cimport Detail, Needs, Room, Traits


cpdef enum Refusal:
    NONE = 0
    PINNED_VERSION = 1
    HR_CLASS = 2
    KEYWORD = 3
    NOT_RELIABLE = 4
    MEMORY = 5
    DISK = 6
    BANDWIDTH = 7
    DEADLINE = 8
    HAS_REPLICA = 9
    FAILED_HERE = 10
    JOB_RANGE = 11

# The stages of a job that the scan tells apart.
cdef enum:
    STARTED = 1
    RETRY = 2
    URGENT = 3


cdef class Bid:
    cdef readonly int64_t app_id, version_id
    cdef readonly int32_t version_num, hr_class, size_class
    cdef readonly bint pinned_only, reliable
    cdef readonly double memory, seconds_per_fpop
    cdef readonly int64_t min_job, max_job, min_batch, max_batch
    cdef public bint fast, reserved_too
    cdef public double score, delay
    cdef public Workload workload


cdef class Asker:
    cdef readonly int64_t host_id, bar, reliable_priority
    cdef readonly double now, bandwidth
    cdef public double disk
    cdef readonly frozenset keywords_yes, keywords_no
    cdef readonly set passed_over


cdef void measure_room(Asker asker, Bid bid, Room *room) noexcept
cdef Refusal check_traits(Asker asker, Bid bid, const Traits *traits) noexcept
cdef Refusal check_detail(Asker asker, Bid bid, const Detail *detail, double fpops, double deadline) noexcept
cdef Refusal check_needs(const Room *room, const Needs *needs) noexcept


cdef inline Refusal quick_check(const Room *room, const double *memory, const double *disk,
                                const double *bandwidth, const double *fpops,
                                const double *deadline) noexcept nogil:
    # By pointer, so that a column is read only if the checks before it passed.
    if memory[0] > room.memory:
        return MEMORY
    if disk[0] > room.disk:
        return DISK
    if bandwidth[0] > room.bandwidth:
        return BANDWIDTH
    if room.delay + fpops[0] * room.seconds_per_fpop > deadline[0]:
        return DEADLINE
    return NONE
