"""What an app does with its results. Stored as JSON, so a field may be added but never renamed."""

from typing import Literal

from msgspec import Struct


class Handling(Struct, frozen=True, kw_only=True, omit_defaults=True):
    validator: str = "bytewise"
    """bytewise, numeric, any, script, or MODULE:FUNCTION."""
    tolerance: float = 1e-6
    absolute_tolerance: float = 0.0
    init_script: str = ""
    compare_script: str = ""

    assimilator: str = "keep"
    """keep, script, or MODULE:FUNCTION."""
    assimilate_script: str = ""
    boinc_scripts: bool = False
    """Scripts run where BOINC runs them, and get its ids and file names."""

    time_limit: float = 60.0
    """Seconds for one call of project code."""
    adaptive_quorum: int = 0
    """The quorum of an unreplicated job whose first result comes from a host that is not trusted."""
    credit: Literal["fixed", "runtime"] = "fixed"
    accelerate: bool = False

    @property
    def kept(self) -> bool:
        """Whether outputs wait to be fetched, rather than go to project code."""
        return self.assimilator == "keep"
