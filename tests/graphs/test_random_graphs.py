"""Random graphs, failures and retries, against a plain model of what may run."""

from random import Random

import pytest

from musterd.apps.catalog import find_offer
from musterd.graphs import follow
from musterd.graphs.submit import Parents, submit_stage
from musterd.model.submission import InlineInput, JobEntry, JobMaker, JobOutput


class Model:
    def __init__(self):
        self.batches, self.parents, self.inputs, self.outcomes = {}, {}, {}, {}

    def is_doomed(self, job):
        return self.outcomes.get(job) == "failed" or any(map(self.is_doomed, self.parents[job]))

    def sendable(self):
        return sorted(
            job
            for job, parents in self.parents.items()
            if job not in self.outcomes and all(self.outcomes.get(each) == "done" for each in parents)
        )

    def revive(self, job):
        if self.outcomes.get(job) == "failed":
            del self.outcomes[job]
        for parent in self.parents[job]:
            self.revive(parent)


async def add_batch(random, model, connection, now):
    name, earlier = f"s{len(model.batches)}", list(model.batches)
    kind = random.choice(["after", "each", "gather", "outputs", "outputs"]) if earlier else "none"
    parent = random.choice(earlier) if earlier else None
    if kind == "each":
        plans = [([job], {"a.out": job}) for job in model.batches[parent]]
    elif kind == "outputs":
        chosen = [random.choices(list(model.parents), k=random.randint(0, 3)) for _ in range(4)]
        plans = [(jobs, {f"in{n}": job for n, job in enumerate(jobs)}) for jobs in chosen]
    else:
        whole = model.batches.get(parent, [])
        plans = [(whole, {f"{job}/a.out": job for job in whole if kind == "gather"})] * 3
    maker = JobMaker(await find_offer(connection, "a"), "operator", JobEntry(max_errors=0), [], name)
    entries = [
        JobEntry(
            inputs={"own": InlineInput(b"own")} if number % 2 else {},
            inputs_from={key: JobOutput(job, "a.out") for key, job in inputs.items() if kind == "outputs"},
        )
        for number, (_, inputs) in enumerate(plans)
    ]
    jobs = None if kind == "each" else [maker.job(entry, "", None) for entry in entries]
    parents = Parents(**{kind: [parent]} if kind in Parents.__struct_fields__ else {})
    batch = await submit_stage(connection, maker, jobs, parents, now=now, name=name)
    model.batches[batch.id] = [f"{name}_{number}" for number in range(len(plans))]
    for job, (waits_for, inputs) in zip(model.batches[batch.id], plans, strict=True):
        model.parents[job], model.inputs[job] = waits_for, inputs


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 12))])
async def test_jobs_run_and_fail_as_their_parents_decide(campaign, connection, monkeypatch, seed):
    random, model = Random(seed), Model()
    monkeypatch.setattr(follow, "BATCH", random.choice([1, 2, 5]))
    while (
        len(model.batches) < 6
        or len(model.outcomes) < len(model.parents)
        or "failed" in model.outcomes.values()
    ):
        doomed, sendable = [job for job in model.parents if model.is_doomed(job)], model.sendable()
        assert await campaign.sendable() == sendable
        assert (await campaign.failures()).keys() == set(doomed)
        if len(model.batches) < 6 and (random.random() < 0.4 or not sendable):
            await add_batch(random, model, connection, campaign.backend.now)
        elif doomed and (random.random() < 0.3 or not sendable):
            await campaign.retry(job := random.choice(doomed))
            model.revive(job)
        else:
            job = random.choice(sendable)
            inputs = await campaign.inputs(job)
            assert inputs.pop("own", b"own") == b"own"
            assert inputs == {name: parent.encode() for name, parent in model.inputs[job].items()}
            model.outcomes[job] = "failed" if random.random() < 0.2 else "done"
            await (campaign.finish if model.outcomes[job] == "done" else campaign.fail)(job)
