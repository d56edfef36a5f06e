"""Scores a job for a host. A dispatch policy is a set of weights."""

from libc.stdint cimport int32_t

from musterd_ext.checks cimport STARTED, Requester, Candidate
from musterd_ext.layout cimport Traits


cdef class Weights:
    """A scan ends after `max_slots` slots, or after `min_slots` once it has a job. 0 is no such bound."""

    def __init__(self, *, double reliable=0, double started=0, double priority=0, double keyword=0,
                 double size_equal=0, double size_larger=0, double size_smaller=0,
                 int min_slots=0, int max_slots=0):
        if reliable < 0 or priority < 0:
            raise ValueError("the weights of reliability and priority cannot be negative")
        self.reliable, self.started, self.priority, self.keyword = reliable, started, priority, keyword
        self.size_equal, self.size_larger, self.size_smaller = size_equal, size_larger, size_smaller
        self.min_slots, self.max_slots = min_slots, max_slots


cdef double score_lane(Weights weights, Requester requester, Candidate candidate,
                       const Traits *traits) noexcept:
    cdef double score = candidate.score
    cdef int32_t n
    if traits.stage >= STARTED:
        score += weights.started
    if traits.size_class >= 0 and candidate.size_class >= 0:
        if traits.size_class == candidate.size_class:
            score += weights.size_equal
        else:
            score += weights.size_larger if traits.size_class > candidate.size_class else weights.size_smaller
    if requester.keywords_yes:
        for n in range(traits.keyword_count):
            if traits.keywords[n] in requester.keywords_yes:
                score += weights.keyword
    return score
