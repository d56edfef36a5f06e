import random

import pytest

from musterd.model.views import StageLink
from musterd.web.console.stages import MAX_DRAWN, lay_out, nearest


def parents_drawn(place):
    return {up for above in place.above for up in ([above.batch] if above.batch else parents_drawn(above))}


@pytest.mark.parametrize("seed", range(20))
def test_every_link_of_a_random_campaign_is_drawn_from_row_to_row(seed):
    rng = random.Random(seed)
    count = rng.randint(2, 30)
    links = [
        StageLink(batch, rng.randint(1, batch - 1), rng.choice(("after", "each")))
        for batch in range(2, count + 1)
        for _ in range(rng.randint(1, 3))
    ]
    drawn = nearest(links, own := rng.randint(1, count))
    assert own in drawn and len(set(drawn)) == min(count, MAX_DRAWN)
    rows = lay_out(links, drawn)
    assert sorted(place.batch for row in rows for place in row if place.batch) == sorted(drawn)
    for upper, row in zip([[], *rows], rows, strict=False):
        assert len({place.x for place in row}) == len(row)
        assert all(above in upper for place in row for above in place.above)
    assert {(p.batch, parent) for row in rows for p in row if p.batch for parent in parents_drawn(p)} == {
        (link.batch, link.parent) for link in links if link.batch in drawn and link.parent in drawn
    }
