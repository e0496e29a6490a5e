from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from panopose.settings import DataSettings
from panopose_storage.store.split import Claim, Footage, decide, parts_of, sides_of

LENGTHS = st.lists(st.integers(2, 150), min_size=1, max_size=8)


def fresh(length, claims=()):
    return Footage([f"{index}.jpg" for index in range(length)], list(claims))


def split(footage, test_is_named=False):
    return decide(footage, DataSettings(), test_is_named=test_is_named)


@pytest.mark.parametrize(
    ("length", "parts"),
    [
        (3, [(0, 3, "train")]),
        (6, [(0, 3, "train"), (3, 6, "test")]),
        (11, [(0, 6, "train"), (6, 8, "validation"), (8, 11, "test")]),
        (100, [(0, 73, "train"), (73, 80, "validation"), (80, 100, "test")]),
    ],
)
def test_one_sequence_gives_up_its_end(length, parts):
    assert parts_of(split([fresh(length)])[0]) == parts


def test_whole_sequences_are_held_out_where_the_shares_allow():
    sides = [[part.split for part in parts_of(one)] for one in split([fresh(50)] * 10)]
    assert sides == [["train"]] * 7 + [["validation"]] + [["test"]] * 2


def test_named_test_footage_is_the_only_test_footage():
    named, other = split([fresh(5, [Claim("0.jpg", "4.jpg", "test")]), fresh(100)], test_is_named=True)
    assert (parts_of(named), parts_of(other)) == ([(0, 5, "test")], [(0, 93, "train"), (93, 100, "validation")])


def test_a_frame_put_between_two_others_takes_their_side():
    (decided,) = split([fresh(11)])
    (grown,) = split([Footage([*decided.names[:10], "9b.jpg", "10.jpg"], decided.claims)])
    assert parts_of(grown)[-1] == (8, 12, "test")


@given(LENGTHS)
def test_shares_are_sensible_and_never_interleaved(lengths):
    decided = split([fresh(length) for length in lengths])
    counts = Counter(side for one in decided for side in sides_of(one))
    assert None not in counts and counts["train"] >= min(3, sum(lengths))
    assert all(len(parts_of(one)) == len(set(sides_of(one))) for one in decided)
    if sum(lengths) >= 50:
        assert counts["train"] > 0.45 * sum(lengths) and counts["test"] > 0.1 * sum(lengths)
        assert counts["validation"] >= 2


@given(LENGTHS, LENGTHS, st.integers(0, 100))
def test_no_frame_changes_side_as_footage_is_added(lengths, added, appended):
    before = split([fresh(length) for length in lengths])
    assert split(before) == before
    grown = [fresh(len(one.names) + appended, one.claims) for one in before]
    after = split([*map(fresh, added), *grown])[len(added) :]
    for old, new in zip(before, after, strict=True):
        assert sides_of(new)[: len(old.names)] == sides_of(old)
