"""The preferences that volunteers set in a form. All other elements of their documents are kept."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from lxml import etree

from musterd.boinc.preferences import MAX_PREFERENCES, normalise_preferences, preferences_tree
from musterd.errors import MusterdError

VENUES = ("home", "school", "work")


class Field(NamedTuple):
    tag: str
    label: str
    default: float | bool
    """The client's own. A bool makes it a check box."""
    most: float = 100
    least: float = 0

    @property
    def is_flag(self) -> bool:
        return isinstance(self.default, bool)

    @property
    def is_inverted(self) -> bool:
        """The box is ticked for 0."""
        return self.tag.startswith("no_")


FORMS: dict[str, dict[str, tuple[Field, ...]]] = {
    "project": {
        "Share": (Field("resource_share", "Resource share, against your other projects", 100, 1e6),),
        "Processors": (
            Field("no_cpu", "Use the CPU", False),
            Field("no_cuda", "Use NVIDIA GPUs", False),
            Field("no_ati", "Use AMD GPUs", False),
            Field("no_intel_gpu", "Use Intel GPUs", False),
            Field("no_apple_gpu", "Use Apple GPUs", False),
        ),
        "Tasks": (
            Field("max_jobs", "Most tasks on a computer at once (0: no limit)", 0, 1e6),
            Field("max_cpus", "Most CPUs for one task (0: no limit)", 0, 4096),
            Field("allow_beta_work", "Run test work", False),
            Field("allow_non_preferred_apps", "Run other apps when mine have no work", False),
        ),
        "Storage": (Field("no_archive", "Keep archived data for the project on my computers", False),),
    },
    "global": {
        "When to compute": (
            Field("run_if_user_active", "While the computer is in use", True),
            Field("run_gpu_if_user_active", "On GPUs too while it is in use", False),
            Field("run_on_batteries", "On batteries", False),
            Field("idle_time_to_run", "Minutes without input until it counts as not in use", 3, 9999),
            Field("suspend_cpu_usage", "Pause while other programs use this % of the CPU (0: never)", 25),
            Field("start_hour", "From this hour", 0, 24),
            Field("end_hour", "Until this hour (the same: always)", 0, 24),
        ),
        "Processors and memory": (
            Field("max_ncpus_pct", "Most % of the CPUs (0: all)", 0),
            Field("cpu_usage_limit", "Most % of CPU time", 100, least=1),
            Field("ram_max_used_busy_pct", "Most % of memory while in use", 50, least=1),
            Field("ram_max_used_idle_pct", "Most % of memory while not in use", 90, least=1),
            Field("leave_apps_in_memory", "Keep paused tasks in memory", False),
        ),
        "Disk": (
            Field("disk_max_used_gb", "Most GB (0: no limit)", 0, 1e6),
            Field("disk_max_used_pct", "Most % of the disk", 90),
            Field("disk_min_free_gb", "GB to leave free", 0.1, 1e6),
        ),
        "Network": (
            Field("work_buf_min_days", "Days of work to keep", 0.1, 10),
            Field("work_buf_additional_days", "Further days of work to fetch", 0.5, 10),
            Field("max_bytes_sec_down", "Most bytes a second to download (0: no limit)", 0, 1e12),
            Field("max_bytes_sec_up", "Most bytes a second to upload (0: no limit)", 0, 1e12),
        ),
    },
}
# Clients report an element that they do not know, unless it is in <project_specific>.
_FOR_THE_SERVER = (
    "no_apple_gpu",
    "no_archive",
    "max_jobs",
    "max_cpus",
    "allow_beta_work",
    "allow_non_preferred_apps",
)
_GPU_TAGS = ("no_cuda", "no_ati", "no_intel_gpu", "no_apple_gpu")


def _block(root: etree._Element, venue: str) -> etree._Element | None:
    return next((block for block in root.findall("venue") if block.get("name") == venue), None)


def _find(scope: etree._Element, tag: str) -> list[etree._Element]:
    return [found for child in scope if child.tag != "venue" for found in child.iter(tag)]


def venues_in(xml: str) -> list[str]:
    return [name for block in preferences_tree(xml).findall("venue") if (name := block.get("name"))]


def form_values(kind: str, xml: str, venue: str) -> dict[str, str]:
    """As a browser would send them. A venue with no preferences of its own has the default ones."""
    root = preferences_tree(xml)
    block = _block(root, venue)
    elements = (
        each for child in (root if block is None else block) if child.tag != "venue" for each in child.iter()
    )
    texts = {each.tag: (each.text or "").strip() for each in reversed(list(elements))}
    if texts.get("no_gpus", "0") != "0":
        texts |= dict.fromkeys(_GPU_TAGS, "1")
    values = {}
    for field in (field for fields in FORMS[kind].values() for field in fields):
        text = texts.get(field.tag)
        if not field.is_flag:
            text = text or str(field.default)
            values[field.tag] = text.rstrip("0").rstrip(".") if "." in text and "e" not in text else text
        elif (field.default if text is None else text not in ("0", "false")) != field.is_inverted:
            values[field.tag] = "on"
    return values


def _text(field: Field, form: Mapping[str, str]) -> str:
    if field.is_flag:
        return str(int((field.tag in form) != field.is_inverted))
    try:
        if field.least <= (value := float(form.get(field.tag, "").strip() or field.default)) <= field.most:
            return f"{value:f}".rstrip("0").rstrip(".")
    except ValueError:
        pass
    raise MusterdError(f'"{field.label}" must be a number from {field.least:,.0f} to {field.most:,.0f}')


def with_form(
    kind: str, xml: str, venue: str, form: Mapping[str, str], app_ids: Collection[int], now: float
) -> str:
    root = preferences_tree(xml)
    scope = _block(root, venue) if venue else root
    if scope is None:  # a venue's block replaces the defaults whole, so it starts as their copy
        scope = etree.SubElement(root, "venue", name=venue)
        scope.extend(each for each in preferences_tree(xml) if each.tag not in ("venue", "mod_time"))
    values = [(field.tag, _text(field, form)) for fields in FORMS[kind].values() for field in fields]
    for tag in (*dict(values), "app_id", "no_gpus"):
        for old in _find(scope, tag):
            next(old.iterancestors()).remove(old)
    for tag, text in values + [("app_id", str(app_id)) for app_id in app_ids]:
        parent = scope
        if tag in (*_FOR_THE_SERVER, "app_id"):
            parent = (scope.findall("project_specific") or [etree.SubElement(scope, "project_specific")])[0]
        etree.SubElement(parent, tag).text = text
    return stored_form(kind, root, now)


def without_venue(kind: str, xml: str, venue: str, now: float) -> str:
    root = preferences_tree(xml)
    if (block := _block(root, venue)) is not None:
        root.remove(block)
    return stored_form(kind, root, now)


def stored_form(kind: str, root: etree._Element, now: float | None) -> str:
    """Global preferences are dated `now`, if it is given, so that hosts take them."""
    inner = "".join(etree.tostring(child, encoding="unicode") for child in root)
    xml = normalise_preferences(inner, now if kind == "global" else None)
    if len(inner) > MAX_PREFERENCES or (inner and not xml):
        raise MusterdError(f"the preferences come to more than {MAX_PREFERENCES:,} characters; shorten them")
    return xml
