import pytest

from gramstyle import InputError, samples
from gramstyle.parameters import parse_as, parse_paths, parse_value


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("false", False),
        ("True", True),
        ("none", None),
        ("1e4", 1e4),
        ("[1, 2]", [1, 2]),
        ("2,1", (2, 1)),
        ("wct", "wct"),
        ("{[1]: 2}", "{[1]: 2}"),
    ],
)
def test_parse_value(text, expected):
    assert parse_value(text) == expected


def test_parse_as():
    assert parse_as(dict, "options", '{"guard": false}') == {"guard": False}
    assert parse_as(str, "out", "2025_01") == "2025_01"
    with pytest.raises(InputError, match="-r out"):
        parse_as(str, "out", 2025_01)
    with pytest.raises(InputError, match="playground must be of type bool"):
        parse_as(bool, "playground", "maybe")


def test_parse_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert parse_paths("[a b.jpg, 'c,d.jpg']") == ["a b.jpg", "c,d.jpg"]
    (tmp_path / "[old]").mkdir()
    assert parse_paths("[old]") == ["[old]"]


def test_mistyped_sample_name_lists_the_bundled_names():
    with pytest.raises(InputError, match=r"kingfsher: no such file.*kingfisher"):
        samples.square("kingfsher", 16)
