"""The arithmetic of places, against the sets of offsets that they stand for."""

import itertools

from libdescriptor.compiler.analysis.pointers import Place

PLACES = {Place.of(offset, stride) for offset in (-8, 0, 3, 4, 16) for stride in (0, 1, 8, 12)}
PAIRS = list(itertools.product(PLACES, repeat=2))


def offsets(place, reach=12):
    return {place.offset + k * place.stride for k in range(-reach, reach + 1)}


def covers(place, wanted):
    return wanted <= offsets(place, 400)


def test_sums_differences_and_joins_lose_no_offset():
    for a, b in PAIRS:
        both = list(itertools.product(offsets(a), offsets(b)))
        assert covers(a.plus(b), {x + y for x, y in both})
        assert covers(a.minus(b), {x - y for x, y in both})
        assert covers(a.join(b), offsets(a) | offsets(b))


def test_accesses_overlap_exactly_where_they_share_a_byte():
    for (a, b), sizes in itertools.product(PAIRS, [(1, 1), (4, 8), (8, 4), (8, 8)]):
        first, second = (
            {x + i for x in offsets(place, 30) for i in range(size)}
            for place, size in zip((a, b), sizes, strict=True)
        )
        assert a.overlaps(sizes[0], b, sizes[1]) == bool(first & second), (a, b, sizes)


def test_a_span_holds_every_offset_that_falls_in_it():
    for place, start in PAIRS:
        inside = {x - y for x in offsets(place, 60) for y in offsets(start, 60) if 0 <= x - y < 24}
        assert {x.offset for x in place.within(start, 24)} == inside
