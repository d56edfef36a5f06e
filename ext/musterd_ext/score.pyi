class Weights:
    def __init__(
        self,
        *,
        reliable: float = 0,
        started: float = 0,
        priority: float = 0,
        keyword: float = 0,
        size_equal: float = 0,
        size_larger: float = 0,
        size_smaller: float = 0,
        min_slots: int = 0,
        max_slots: int = 0,
    ) -> None: ...
