from typing import NamedTuple

from musterd_ext.slots import SlotArray

class LaneView(NamedTuple):
    number: int
    app_id: int
    version_id: int
    version_num: int
    hr_class: int
    stage: int
    size_class: int
    memory: float
    disk: float
    ready: int
    claimed: int

def view_lanes(array: SlotArray) -> list[LaneView]: ...
