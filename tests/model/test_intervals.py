"""Against brute force over every instant."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from wavelens.model.intervals import innermost, is_among, overlapping_starts, union_length

seeded = settings(derandomize=True, max_examples=200, deadline=None, database=None)


def spans(shortest):
    return st.lists(st.tuples(st.integers(-20, 40), st.integers(shortest, 25)).map(lambda p: (p[0], sum(p))))


def columns(intervals):
    return np.array(intervals, np.int64).reshape(-1, 2).T


@seeded
@given(spans(0))
def test_union_length(intervals):
    assert union_length(*columns(intervals)) == len({at for span in intervals for at in range(*span)})


@seeded
@given(st.lists(st.integers(-5, 20)), st.lists(st.integers(-5, 20)))
def test_is_among(values, known):
    found = is_among(np.array(values, np.int64), np.array(sorted(known), np.int64))
    assert found.tolist() == [value in known for value in values]


@seeded
@given(spans(1))
def test_overlapping_starts(intervals):
    ordered = sorted(intervals)
    expected = [start for n, (start, _) in enumerate(ordered) if any(end > start for _, end in ordered[:n])]
    assert overlapping_starts(*columns(intervals)).tolist() == expected


@seeded
@given(spans(0), spans(0))
def test_innermost(ranges, calls):
    for (start, end), found in zip(calls, innermost(*columns(ranges), *columns(calls)), strict=True):
        around = [span for span in ranges if span[0] <= start and end <= span[1]]
        expected = max(around, key=lambda span: (span[0], -span[1]), default=None)
        assert (ranges[found] if found >= 0 else None) == expected
