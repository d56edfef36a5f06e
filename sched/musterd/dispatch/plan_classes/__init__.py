"""Plan classes: whether a host can run an app version, with what resources, and how fast."""

import random
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Self

from msgspec.structs import asdict, replace

from musterd.boinc.preferences import number, preference
from musterd.boinc.request import SchedulerRequest
from musterd.dispatch.plan_classes.builtin import builtin_class
from musterd.dispatch.plan_classes.cpu import cpu_usage
from musterd.dispatch.plan_classes.gpu import gpu_usage, uses
from musterd.dispatch.plan_classes.host import host_refusal
from musterd.dispatch.plan_classes.reading import read_plan_classes
from musterd.dispatch.plan_classes.spec import PlanClass
from musterd.dispatch.usage import Usage

_PLAIN = PlanClass()
_NO_LIMIT = 2**63 - 1
_LEAST_UTILIZATION = 0.01
_ANY_SPEED = 1e9


class PlanClasses:
    """The empty name is always known: one plain CPU. `A+B` has the requirements of both classes."""

    def __init__(
        self,
        find: Callable[[str], PlanClass | None],
        not_understood: Mapping[str, str],
        notes: Sequence[str] = (),
        bad_values: Sequence[str] = (),
    ) -> None:
        self._find = find
        self._not_understood = dict(not_understood)
        self._combined = lru_cache(maxsize=1024)(self._combine)
        self.notes = notes
        """What was repaired or ignored in the file."""
        self.bad_values = bad_values

    @classmethod
    def builtin(cls) -> Self:
        return cls(builtin_class, {})

    @classmethod
    def parse(cls, data: bytes, source: str) -> Self:
        """Reads plan_class_spec.xml, whose classes replace the built-in ones. Raises `MusterdError`."""
        file = read_plan_classes(data, source)
        return cls(file.classes.get, file.not_understood, file.notes, file.bad_values)

    @property
    def warnings(self) -> list[str]:
        return [
            f"the plan class {name} matches no host, because {requirement} is not understood"
            for name, requirement in self._not_understood.items()
        ]

    def usage(
        self,
        name: str,
        request: SchedulerRequest,
        *,
        speed: float,
        usable_cpus: int,
        user_id: int,
        project_prefs: str,
        rng: random.Random,
        venue: str = "",
        usable_ram: float | None = None,
    ) -> Usage | str:
        """A text is the reason to refuse. It follows the version's name: "needs 2 CPUs, and …"."""
        plan = self._plan(name)
        if plan is None:
            return f"has the plan class {name}, which this project does not define"
        if name in self._not_understood:
            return f"has a requirement that this server does not understand: {self._not_understood[name]}"
        if reason := _user_refusal(plan, user_id, project_prefs, venue) or host_refusal(
            plan, request, usable_cpus
        ):
            return reason
        if plan.gpu_type or plan.gpu_type_regex:
            usage = gpu_usage(plan, request, speed, _utilization(plan, project_prefs, venue))
        else:
            ram = request.host_info.m_nbytes if usable_ram is None else usable_ram
            usage = cpu_usage(plan, request.host_info, speed, usable_cpus, ram)
        if plan.infeasible_random and isinstance(usage, Usage) and rng.random() < plan.infeasible_random:
            return f"is withheld from {plan.infeasible_random:.0%} of requests, at random"
        return usage

    def could_suit(self, name: str, request: SchedulerRequest) -> bool:
        """By the computer alone, whatever its user prefers. An undefined class may yet be defined."""
        if (plan := self._plan(name)) is None:
            return True
        host, cpus = request.host_info, max(1, request.host_info.p_ncpus)
        if host_refusal(plan, request, cpus):
            return False
        if plan.gpu_type or plan.gpu_type_regex:
            return isinstance(gpu_usage(plan, request, _ANY_SPEED, 1.0), Usage)
        return isinstance(cpu_usage(plan, host, _ANY_SPEED, cpus, host.m_nbytes), Usage)

    def resource(self, name: str) -> str | None:
        """The `Coproc.type` that the class needs, or its pattern. Empty for the CPU; None if unknown."""
        if (plan := self._plan(name)) is None:
            return None
        return plan.gpu_type or (plan.gpu_type_regex.text if plan.gpu_type_regex else "")

    def has(self, name: str) -> bool:
        return self._plan(name) is not None

    def needs_containers(self, name: str) -> bool:
        return (plan := self._plan(name)) is not None and plan.docker

    def runs_on(self, name: str, coproc_type: str) -> bool:
        plan = self._plan(name)
        return plan is not None and uses(plan, coproc_type)

    def job_range(self, name: str) -> tuple[int, int, int, int] | None:
        """The lowest and highest job id, then batch id, all inclusive. None if the class takes any job."""
        plan = self._plan(name)
        if plan is None or not (plan.min_wu_id or plan.max_wu_id or plan.min_batch or plan.max_batch):
            return None
        return plan.min_wu_id, plan.max_wu_id or _NO_LIMIT, plan.min_batch, plan.max_batch or _NO_LIMIT

    def _plan(self, name: str) -> PlanClass | None:
        return (self._find(name) or self._combined(name)) if name else _PLAIN

    def _combine(self, name: str) -> PlanClass | None:
        """Where both set an element, the second class counts."""
        first, _, second = name.partition("+")
        if not (second and (base := self._find(first)) and (added := self._plan(second))):
            return None
        if problem := self._not_understood.get(first) or self._not_understood.get(second):
            self._not_understood[name] = problem
        given = {key: value for key, value in asdict(added).items() if value != getattr(_PLAIN, key)}
        return replace(base, **given | {"cpu_feature": base.cpu_feature + added.cpu_feature})


def _user_refusal(plan: PlanClass, user_id: int, project_prefs: str, venue: str) -> str:
    if plan.user_id and plan.user_id != user_id:
        return "is reserved for another account"
    if plan.project_prefs_tag and plan.project_prefs_regex:
        value = preference(project_prefs, venue, plan.project_prefs_tag)
        matches = plan.project_prefs_regex.occurs_in
        if not (plan.project_prefs_default_true if value is None else matches(value)):
            wanted = plan.project_prefs_regex.text
            return f"needs the project preference {plan.project_prefs_tag} to match '{wanted}'"
    return ""


def _utilization(plan: PlanClass, project_prefs: str, venue: str) -> float:
    """The share of a GPU that the user gives to each task."""
    if not plan.gpu_utilization_tag:
        return 1.0
    return max(_LEAST_UTILIZATION, number(preference(project_prefs, venue, plan.gpu_utilization_tag)) or 1.0)
