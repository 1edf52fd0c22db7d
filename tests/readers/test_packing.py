import msgspec

from wavelens.readers.common.columns import unpacked
from wavelens.readers.common.packing import ABSENT, Integers, JsonTexts, Numerals, Texts


def round_trip(column, *batches):
    for batch in batches:
        column.extend(batch)
    return unpacked(column).to_list()


def test_batches_of_integers_nulls_and_other_values_keep_their_order():
    batches = [1, -(2**63)], [2], [None], [None, None], [None, 3], ["4", 2**63, [5]], [6]
    assert round_trip(Integers(), *batches) == [1, -(2**63), 2, None, None, None, None, 3, 4, None, None, 6]


def test_names_of_any_type_become_text():
    assert round_trip(Texts(), ["a", None], ["a", [1], "a"], [7, 7]) == ["a", None, "a", "[1]", "a", "7", "7"]


def test_json_over_several_lines_is_one_value():
    values = [msgspec.Raw(b"[1,\n2]"), ABSENT, msgspec.Raw(b"[]")]
    assert round_trip(JsonTexts(str), values) == ["[1, 2]", None, "[]"]


def test_an_empty_numeral_keeps_its_row():
    empty = msgspec.Raw(b'""')
    assert round_trip(Numerals(), [empty]) == [""]
    assert round_trip(Numerals(), [empty, msgspec.Raw(b'"1.5"')], [ABSENT, empty]) == ["", "1.5", "null", ""]
