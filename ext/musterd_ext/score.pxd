from libc.stdint cimport int32_t

from musterd_ext.checks cimport RETRY, Requester, Candidate
from musterd_ext.layout cimport Traits


cdef class Weights:
    cdef readonly double reliable, started, priority, keyword, size_equal, size_larger, size_smaller
    cdef readonly int min_slots, max_slots


cdef double score_lane(Weights weights, Requester requester, Candidate candidate,
                       const Traits *traits) noexcept


cdef inline double score_slot(Weights weights, Requester requester, Candidate candidate,
                              double lane_score, int32_t stage, int32_t priority) noexcept:
    # It never falls as the priority rises, so a page's best priority bounds the scores of its slots.
    if candidate.reliable and (stage >= RETRY or priority >= requester.reliable_priority):
        lane_score += weights.reliable
    return lane_score + weights.priority * priority
