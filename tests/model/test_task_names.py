from itertools import islice, pairwise

from musterd.model.task_names import new_tags, without_tag


def test_a_hosts_own_tags_say_nothing_of_another_hosts():
    """A size query carries no certificate, so the upload's name is all that guards it."""
    tags = list(islice(new_tags(), 300))
    assert {without_tag(f"job{tag}") for tag in tags} == {"job"}
    numbers = sorted(int(tag[1:], 16) for tag in tags)
    assert min(after - before for before, after in pairwise(numbers)) > 100
