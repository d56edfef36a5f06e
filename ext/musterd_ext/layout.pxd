# What the shared map holds: one Header, then pages, then the chunks of the payloads and their links.
# A lane is a chain of pages, best first. A page holds the columns of its slots.

from libc.stdint cimport int32_t, int64_t, uint32_t

from musterd_ext.lock cimport shared_lock


cdef extern from *:
    """
    #define load_acquire(p) __atomic_load_n(p, __ATOMIC_ACQUIRE)
    #define store_release(p, value) __atomic_store_n(p, value, __ATOMIC_RELEASE)
    #define swap_if(p, old, value) __sync_bool_compare_and_swap(p, old, value)
    """
    int32_t load_acquire(const int32_t *p) nogil
    void store_release(int32_t *p, int32_t value) nogil
    bint swap_if(int32_t *p, int32_t old, int32_t value) nogil


cdef enum:
    PAGE_SLOTS = 32
    LANES = 4096
    LANE_KEYWORDS = 32
    SLOT_BARS = 12
    REFILLS = 256
    CHUNK_BYTES = 256
    PAYLOAD_BYTES = 1048576
    END = -1

# A slot's state. A positive one is the id of the process that claimed it.
cdef enum:
    EMPTY = 0
    READY = -1
    SENT = -2
    DROPPED = -3

ctypedef struct Needs:
    double memory
    double disk
    double bandwidth
    double fpops
    double deadline

# The properties that a lane's jobs share, so that a host accepts or rejects them all at once.
ctypedef struct Traits:
    int64_t app_id
    int64_t version_id
    int32_t version_num
    int32_t hr_class
    int32_t stage
    int32_t size_class
    int32_t outputs  # whether the jobs have any
    int32_t keyword_count
    int32_t keywords[LANE_KEYWORDS]

ctypedef struct Lane:
    int32_t generation  # odd while the lane is open
    int32_t first_page
    Needs easiest
    Traits traits

# Fields that are read only for a slot that passed the quick checks.
ctypedef struct Detail:
    int64_t job_id
    int64_t batch_id
    int32_t bar_count
    int64_t barred[SLOT_BARS]

ctypedef struct Page:
    int32_t generation  # rises when the page is recycled; within one, a slot holds one job at most
    int32_t lane
    int32_t next
    int32_t used
    int32_t dirty  # a slot has become SENT or DROPPED since the last sweep
    int32_t best_priority  # no slot here goes before (best_priority, best_rank)
    double best_rank
    int32_t state[PAGE_SLOTS]
    int32_t priority[PAGE_SLOTS]
    double rank[PAGE_SLOTS]
    double memory[PAGE_SLOTS]
    double disk[PAGE_SLOTS]
    double bandwidth[PAGE_SLOTS]
    double fpops[PAGE_SLOTS]
    double deadline[PAGE_SLOTS]
    int64_t tag[PAGE_SLOTS]
    int32_t chunk[PAGE_SLOTS]
    int32_t length[PAGE_SLOTS]
    Detail detail[PAGE_SLOTS]

# What a host has room for, with one app version.
ctypedef struct Room:
    double memory
    double disk
    double bandwidth
    double delay  # minus infinity when the deadline is not checked
    double seconds_per_fpop
    int64_t priority_limit

# Asks the feeder to search the database: a host accepts this lane, but no cached job in it fits.
ctypedef struct RefillRequest:
    int32_t lane
    int32_t generation
    int64_t bar
    int64_t host_id
    int64_t min_job
    int64_t max_job
    int64_t min_batch
    int64_t max_batch
    Room room

ctypedef struct Header:
    shared_lock lock
    int32_t capacity
    int32_t page_count
    int32_t chunk_count
    int32_t lane_limit  # no lane from here on is open
    int32_t lane_changes
    int32_t pages_touched
    int32_t hungry
    int32_t refill_count
    uint32_t passes
    double queues_scanned_at
    RefillRequest refills[REFILLS]
    Lane lanes[LANES]


cdef inline bint goes_before(int32_t priority, double rank, int32_t other_priority,
                             double other_rank) noexcept nogil:
    return priority > other_priority or (priority == other_priority and rank < other_rank)


cdef inline int read_needs(object source, Needs *needs) except -1:
    needs.memory = source.memory
    needs.disk = source.disk
    needs.bandwidth = source.bandwidth
    needs.fpops = source.fpops
    needs.deadline = source.deadline
    return 0


cdef inline int read_traits(object source, Traits *traits) except -1:
    traits.app_id = source.app_id
    traits.version_id = source.version_id
    traits.version_num = source.version_num
    traits.hr_class = source.hr_class
    traits.stage = source.stage
    traits.size_class = source.size_class
    traits.outputs = 1 if source.outputs else 0
    traits.keyword_count = 0
    for keyword in source.keywords[:LANE_KEYWORDS]:
        traits.keywords[traits.keyword_count] = keyword
        traits.keyword_count += 1
    return 0


cdef inline int read_detail(object job, Detail *detail) except -1:
    detail.job_id = job.id
    detail.batch_id = job.batch_id
    detail.bar_count = 0
    for bar in job.barred[:SLOT_BARS]:
        detail.barred[detail.bar_count] = bar
        detail.bar_count += 1
    return 0
