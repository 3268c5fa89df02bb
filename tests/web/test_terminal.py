import pytest

from schedd.web.terminal import rendered


def entry(text, continued=False, stream="out", run=1):
    return {"time": None, "run": run, "stream": stream, "text": text, "continued": continued}


def texts(*entries):
    return ["".join(text for _, text in line["spans"]) for line in rendered(entries)]


def test_pieces_join_within_their_run_and_stream():
    dot, others = entry(".", True), [entry("oh", stream="err"), entry("two", run=2)]
    assert texts(dot, dot, *others, dot, entry(" done"), dot) == ["... done", "oh", "two", "."]
    assert texts(dot, entry("failed", stream="schedd"), dot) == [".", "failed", "."]


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        (r"10%\r55%\r100%", "100%"),
        (r"\rcopying a\rcopying b\r", "copying b"),
        (r"file 1 of 9\rfile 2 of 9\r\x1b[Kdone", "done"),
        (r"|\r/\r-", "-"),
        (r"from Windows\r", "from Windows"),
        (r"\x1b[2J\x1b[1Aup\x1b[8m, not hidden\x1b(B", "up, not hidden"),
        (r"C:\reports\results", None),
        (r'{"text": "5%\r\n6%\r\n7"}', None),
        (r"\x1b]0;title\x07", None),
    ],
)
def test_codes_act_and_look_alikes_stay(written, shown):
    assert texts(entry(written)) == [shown or written]


def test_a_colour_lasts_until_it_is_ended():
    lines = [r"a\x1b[01;31mb", r"c\x1b[22md\x1b[48;2;0;1;32me\x1b[38;5;31mf\x1b[92mg\x1b[mh"]
    assert [line["spans"] for line in rendered(map(entry, lines))] == [
        [("", "a"), ("red bold", "b")],
        [("red bold", "c"), ("red", "d"), ("red", "e"), ("", "f"), ("green", "g"), ("", "h")],
    ]
