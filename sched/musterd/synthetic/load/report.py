"""A load test's findings for people: a few lines of text, or one HTML page that needs no other file."""

import secrets
from collections.abc import Sequence
from pathlib import Path

import jinja2
import msgspec

from musterd.charts import CHART_JS
from musterd.synthetic.load.session import LoadResult


class Series(msgspec.Struct):
    name: str
    style: str
    points: Sequence[tuple[float | str, float | None]]


class Chart(msgspec.Struct):
    title: str
    x_title: str
    series: list[Series]
    y_scale: str = "logarithmic"
    x_scale: str = "linear"


def _ms(value: float | None) -> str:
    return "none" if value is None else f"{value:,g} ms"


def headline(findings: LoadResult) -> list[tuple[str, str]]:
    """The main figures, each with what it measures."""
    latency = findings.latency_ms
    if findings.highest_rate is not None:
        best = next((step for step in findings.ramp or () if step.rate == findings.highest_rate), None)
        return [
            (
                f"{findings.highest_rate:,g}",
                f"requests a second with p99 within {_ms(findings.p99_bound_ms)}",
            ),
            (_ms(best.p99_ms if best else None), "p99 latency at that rate"),
        ]
    figures = [
        (f"{findings.rpc_per_s:,.0f}", "requests a second"),
        (f"{findings.tasks_per_s:,.0f}", "tasks a second"),
    ]
    if recovery := findings.stampede:
        until_all = "never" if recovery.all_seconds is None else f"{recovery.all_seconds:g} s"
        figures = [(f"{recovery.served:,}", "hosts served"), (until_all, "until all were served")]
    return [*figures, (_ms(latency["p50"]), "median latency"), (_ms(latency["p99"]), "p99 latency")]


def description(findings: LoadResult) -> str:
    hosts = f"{findings.hosts:,} hosts"
    if findings.registered < findings.hosts:
        hosts += f" ({findings.registered:,} registered in the warm-up)"
    return f"{hosts}, {findings.workload} workload, {findings.mode}, {findings.seconds:.1f} s"


def verdict(findings: LoadResult) -> str:
    faults = [f"{name}: {count:,}" for name, count in findings.faults.items() if count]
    return (
        f"The audit found faults. {'; '.join(faults).capitalize()}."
        if faults
        else "The audit found no fault."
    )


def totals(findings: LoadResult) -> dict[str, int]:
    always = {
        "replies": findings.rpcs,
        "tasks received": findings.tasks,
        "tasks acknowledged": findings.acked,
    }
    if_any = {
        "replies without work": findings.empty,
        "requests turned away": findings.refused,
        "requests due and never sent": findings.unsent,
        "replies lost on purpose": findings.lost_replies,
        "tasks that went to several clones": findings.clone_duplicates,
        "downloads": findings.downloads,
        "bytes downloaded": findings.download_bytes,
        "uploads": findings.uploads,
        "bytes uploaded": findings.upload_bytes,
    }
    return always | {name: count for name, count in if_any.items() if count}


def _charts(findings: LoadResult) -> list[Chart]:
    def over_time(name: str, style: str, field: str) -> Series:
        return Series(name, style, [(point.seconds, getattr(point, field)) for point in findings.timeline])

    rates = [over_time("tasks", "second broad", "tasks_per_s"), over_time("requests", "first", "rpc_per_s")]
    if findings.errors or findings.refused:
        rates.append(over_time("failed or turned away", "bad", "failures_per_s"))
    latencies = [over_time("p99", "second", "p99_ms"), over_time("median", "first", "p50_ms")]
    spread = [Series("latency", "first", list(findings.latency_ms.items()))]
    drawn = [
        Chart("Each second", "seconds", rates, y_scale="linear"),
        Chart("Latency, ms", "seconds", latencies),
        Chart("Latency by percentile, ms", "", spread, x_scale="category"),
    ]
    if findings.ramp:
        steps = sorted((step.rate, step.p99_ms) for step in findings.ramp if step.p99_ms)
        bound = [(rate, findings.p99_bound_ms) for rate in (0, max(step.rate for step in findings.ramp))]
        lines = [Series("p99", "first", steps), Series("bound", "limit", bound)]
        drawn[2] = Chart("Latency by rate, ms", "requests a second", lines)
    return drawn


def render_html(findings: LoadResult) -> str:
    source = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return environment.from_string(source).render(
        findings=findings,
        description=description(findings),
        headline=headline(findings),
        verdict=verdict(findings),
        totals=totals(findings),
        charts=msgspec.to_builtins(_charts(findings)),
        chart_js=CHART_JS.read_text(encoding="utf-8"),
        nonce=secrets.token_hex(16),
    )
