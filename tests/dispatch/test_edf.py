import math

from hypothesis import given, settings
from hypothesis import strategies as st

from musterd_ext.edf import MAX_TASKS, Workload

# Whole numbers, so that ties occur and sums are exact.
tasks = st.lists(st.tuples(st.integers(-20, 200), st.integers(1, 40)), max_size=25)
job = st.tuples(st.integers(1, 60), st.integers(1, 200))


def ends(ncpus, queue):
    """When each (deadline, duration) ends, in the order given."""
    free_at, result = [0] * ncpus, [0] * len(queue)
    for index in sorted(range(len(queue)), key=lambda index: queue[index][0]):
        cpu = free_at.index(min(free_at))
        result[index] = free_at[cpu] = free_at[cpu] + queue[index][1]
    return result


def fits(ncpus, queue, duration, bound):
    limits = [max(deadline, end) for (deadline, _), end in zip(queue, ends(ncpus, queue), strict=True)]
    after = ends(ncpus, [*queue, (bound, duration)])
    return all(end <= limit for end, limit in zip(after, [*limits, bound], strict=True))


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.integers(1, 7), st.integers(0, 30), tasks, st.lists(st.tuples(job, st.booleans()), max_size=14))
def test_it_agrees_with_a_plain_simulation(ncpus, buffer, held, offers):
    workload = Workload(ncpus, buffer, held)
    queue = sorted((deadline - buffer, remaining) for deadline, remaining in held)
    refused = []
    for (duration, bound), taken in offers:
        remembered = any(duration >= shorter and bound <= longer for shorter, longer in refused)
        expected = not remembered and fits(ncpus, queue, duration, bound)
        answer = workload.fits(duration, bound)
        assert answer == expected or (answer and fits(ncpus, queue, duration, bound))
        if not answer:
            refused.append((duration, bound))
        elif taken:
            workload.add(duration, bound)
            queue.append((bound, duration))


def test_a_late_task_may_not_get_later():
    assert not Workload(1, 0, [(50, 100)]).fits(1, 10)
    assert Workload(1, 0, [(50, 100)]).fits(1, 101)
    assert Workload(2, 0, [(50, 100)]).fits(1, 10)


def test_an_added_job_takes_its_time():
    workload = Workload(1, 0, [])
    assert workload.fits(60, 100)
    workload.add(60, 100)
    assert not workload.fits(60, 100)
    assert workload.fits(40, 100)


def test_absurd_input_is_bounded():
    held = [(1e9, 1.0)] * (2 * MAX_TASKS) + [(math.nan, math.nan), (5, -3)]
    workload = Workload(0, 0, held)
    assert workload.fits(1, 1e9)
    workload.add(10, 10)
    workload.add(10, 2e9)
    assert not workload.fits(1, 10)
    assert not workload.fits(math.nan, 1e9)
    assert Workload(10**30, 0, held).fits(1, 1)
