# cython: boundscheck=False, wraparound=False
"""A read-only view of the slot array, for monitoring. It takes no lock, so counts may be slightly stale."""

from typing import NamedTuple

from libc.stdint cimport int32_t
from libc.string cimport memset

from musterd_ext.layout cimport LANES, PAGE_SLOTS, READY, Lane, Page, load_acquire
from musterd_ext.slots cimport SlotArray

LaneView = NamedTuple(
    "LaneView",
    [
        ("number", int), ("app_id", int), ("version_id", int), ("version_num", int), ("hr_class", int),
        ("stage", int), ("size_class", int), ("memory", float), ("disk", float),
        ("ready", int), ("claimed", int),
    ],
)


def view_lanes(SlotArray array not None):
    """Every open lane. Pages are read in storage order, since a link read without the lock may be stale."""
    cdef int32_t ready[LANES]
    cdef int32_t claimed[LANES]
    cdef int32_t n, slot, owner, state
    cdef Page *page
    cdef Lane *lane
    memset(ready, 0, sizeof(ready))
    memset(claimed, 0, sizeof(claimed))
    for n in range(min(load_acquire(&array.header.pages_touched), array.page_count)):
        page = &array.pages[n]
        owner = load_acquire(&page.lane)
        if 0 <= owner < LANES:
            for slot in range(PAGE_SLOTS):
                state = page.state[slot]
                ready[owner] += state == READY
                claimed[owner] += state > 0
    views = []
    for n in range(min(load_acquire(&array.header.lane_limit), LANES)):
        lane = &array.header.lanes[n]
        if load_acquire(&lane.generation) & 1:
            views.append(LaneView(
                n, lane.traits.app_id, lane.traits.version_id, lane.traits.version_num, lane.traits.hr_class,
                lane.traits.stage, lane.traits.size_class, lane.easiest.memory, lane.easiest.disk,
                ready[n], claimed[n],
            ))
    return views
