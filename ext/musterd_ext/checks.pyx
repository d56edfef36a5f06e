"""Whether a host can run a job."""

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.math cimport INFINITY
from libc.stdint cimport INT64_MAX, int32_t, int64_t

from musterd_ext.layout cimport Detail, Needs, Room, Traits


# The median host's time gets the margin of the host that asks, but not its slowness.
cdef double MOST_MARGIN = 1.4


cdef class BatchTable:
    """What has been learned of an app's batches: for each, (id, scale, pace, factor, spare, careful).

    Its jobs run `scale` times as long as the app's usual ones of the same fpops, and a typical host returns
    one in `pace` seconds for each fpop. A host may take `factor` times that, and `spare` seconds more.
    If it is `careful`, its retries are for `proven` hosts.
    `newer` stands for the batches past its id that are not listed.
    """

    def __cinit__(self, batches, newer=(INT64_MAX, 1.0, 0.0, 0.0, INFINITY, False)):
        ordered = sorted(batches)
        self.terms = <BatchTerms *>PyMem_Malloc((len(ordered) or 1) * sizeof(BatchTerms))
        if self.terms == NULL:
            raise MemoryError
        self.newer = BatchTerms(newer[0], newer[1], newer[2], newer[3], newer[4], newer[5])
        self.least_scale = min(1.0, self.newer.scale)
        for batch in ordered:
            self.terms[self.count] = BatchTerms(batch[0], batch[1], batch[2], batch[3], batch[4], batch[5])
            self.least_scale = min(self.least_scale, self.terms[self.count].scale)
            self.count += 1

    def __dealloc__(self):
        PyMem_Free(self.terms)

    cdef const BatchTerms *find(self, int64_t batch_id) noexcept:
        cdef Py_ssize_t low = 0, high = self.count, middle
        while low < high:
            middle = (low + high) >> 1
            if self.terms[middle].id < batch_id:
                low = middle + 1
            else:
                high = middle
        if low < self.count and self.terms[low].id == batch_id:
            return &self.terms[low]
        return &self.newer if batch_id > self.newer.id else NULL


cdef class Candidate:
    """An app version that a host can run, with what the scan needs to match jobs to it.

    `delay` is the time until the version's resource is free; at 0 the deadline is not checked.
    With a `workload`, the EDF simulation replaces the simple deadline check.
    Replicas that confirm a result need a `trusted` host. A `throttled` one gets only last-resort jobs.
    """

    def __init__(self, int64_t app_id, int64_t version_id, int32_t version_num, int32_t hr_class,
                 double memory, double seconds_per_fpop, bint reliable=False, bint pinned_only=False,
                 int32_t size_class=-1, tuple job_range=None):
        self.app_id, self.version_id, self.version_num = app_id, version_id, version_num
        self.hr_class, self.size_class = hr_class, size_class
        self.memory, self.seconds_per_fpop = memory, seconds_per_fpop
        self.reliable, self.reserved_too, self.pinned_only = reliable, reliable, pinned_only
        if job_range is not None:
            self.min_job, self.max_job, self.min_batch, self.max_batch = job_range
        self.max_job = self.max_job or INT64_MAX
        self.max_batch = self.max_batch or INT64_MAX
        self.caution = self.queue_caution = self.doubt = 1

    def keep_pace(self, BatchTable batches not None, double caution, double queue_caution, double doubt,
                  bint even_if_idle):
        """Holds the host to the batches' terms, and to deadlines, at `caution` times its estimated run times.

        Its delay is multiplied by `queue_caution`, and for a batch's terms its whole time by `doubt`.
        With a `doubt` of 0, only its delay counts there. A free resource is checked `even_if_idle`.
        """
        self.batches, self.caution, self.queue_caution = batches, caution, queue_caution
        self.doubt, self.even_if_idle = doubt, even_if_idle


cdef class Requester:
    """The requesting host. It gets no job in `passed_over`, or that excludes `bar` or minus its id."""

    def __init__(self, int64_t host_id, int64_t bar, double now, double disk, double bandwidth,
                 int64_t reliable_priority=0, frozenset keywords_yes=None, frozenset keywords_no=None,
                 bint may_upload=True):
        self.host_id, self.bar, self.now, self.disk = host_id, bar, now, disk
        self.bandwidth = bandwidth if bandwidth > 0 else INFINITY
        self.reliable_priority = reliable_priority or INT64_MAX
        self.keywords_yes, self.keywords_no = keywords_yes, keywords_no
        self.may_upload, self.passed_over = may_upload, set()


cdef void measure_room(Requester requester, Candidate candidate, Room *room) noexcept:
    room.memory, room.disk, room.bandwidth = candidate.memory, requester.disk, requester.bandwidth
    room.seconds_per_fpop = candidate.seconds_per_fpop * candidate.caution
    if candidate.batches is not None:  # `check_detail` knows the job's batch, and is exact
        room.seconds_per_fpop *= candidate.batches.least_scale
    room.priority_limit = INT64_MAX if candidate.reserved_too else requester.reliable_priority
    if candidate.delay <= 0:
        room.delay = -INFINITY
    else:
        room.delay = candidate.delay * candidate.queue_caution if candidate.workload is None else 0


cdef Refusal check_traits(Requester requester, Candidate candidate, const Traits *traits) noexcept:
    cdef int32_t n
    if traits.version_id and traits.version_id != candidate.version_id:
        return PINNED_VERSION
    if traits.version_num and traits.version_num != candidate.version_num:
        return PINNED_VERSION
    if candidate.pinned_only and not (traits.version_id or traits.version_num):
        return PINNED_VERSION
    if traits.hr_class and candidate.hr_class and traits.hr_class != candidate.hr_class:
        return HR_CLASS
    if traits.stage == URGENT and not candidate.fast:
        return NOT_RELIABLE
    if traits.stage == SECOND_OPINION and not candidate.trusted:
        return NOT_RELIABLE
    if candidate.throttled and traits.stage != LAST_RESORT:
        return THROTTLED
    if requester.keywords_no:
        for n in range(traits.keyword_count):
            if traits.keywords[n] in requester.keywords_no:
                return KEYWORD
    if traits.outputs and not requester.may_upload:
        return STORAGE
    return NONE


cdef Refusal check_needs(const Room *room, const Needs *needs) noexcept:
    if needs.memory > room.memory:
        return MEMORY
    if needs.disk > room.disk:
        return DISK
    if needs.bandwidth > room.bandwidth:
        return BANDWIDTH
    if room.delay + needs.fpops * room.seconds_per_fpop > needs.deadline:
        return DEADLINE
    return NONE


cdef Refusal check_detail(Requester requester, Candidate candidate, const Detail *detail,
                          double fpops, double deadline, int32_t stage) noexcept:
    cdef int32_t n
    for n in range(detail.bar_count):
        if detail.barred[n] == requester.bar:
            return HAS_REPLICA
        if detail.barred[n] == -requester.host_id:
            return FAILED_HERE
    if requester.passed_over and detail.job_id in requester.passed_over:
        return HAS_REPLICA
    if not (candidate.min_job <= detail.job_id <= candidate.max_job
            and candidate.min_batch <= detail.batch_id <= candidate.max_batch):
        return JOB_RANGE
    return _check_times(candidate, detail.batch_id, fpops, deadline, stage)


cdef inline Refusal _check_times(Candidate candidate, int64_t batch_id, double fpops, double deadline,
                                 int32_t stage) noexcept:
    cdef const BatchTerms *batch = NULL
    cdef double run = fpops * candidate.seconds_per_fpop * candidate.caution, turnaround, typical
    if candidate.batches is not None:
        batch = candidate.batches.find(batch_id)
    if batch:
        run *= batch.scale
    turnaround = candidate.delay * candidate.queue_caution + run
    if candidate.delay > 0:
        if candidate.workload is not None:
            if not candidate.workload.admits(run, deadline):
                return DEADLINE
        elif candidate.batches is not None and turnaround > deadline:
            return DEADLINE
    elif not candidate.even_if_idle:
        return NONE
    if not batch or batch.spare == INFINITY or stage == LAST_RESORT:
        return NONE
    typical = fpops * batch.pace
    if candidate.delay <= 0 and turnaround > deadline >= typical * min(candidate.caution, MOST_MARGIN):
        return DEADLINE  # others can meet it
    if stage == RETRY and batch.careful and not candidate.proven:
        return TOO_SLOW
    turnaround = turnaround * candidate.doubt if candidate.doubt else candidate.delay
    return TOO_SLOW if turnaround > batch.factor * typical + batch.spare else NONE
