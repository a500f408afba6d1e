import tracemalloc
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from acpgen.rpc.framing import LineReader, frame


def cut(pieces, limit):
    seen = []
    reader = LineReader(limit, seen.append, lambda head, tail: seen.append((head, tail)))
    for piece in pieces:
        reader.feed(piece)
    reader.end_line()
    return seen


def test_every_split_point_gives_the_same_lines():
    data = "a\u2028b\u0085c\r\n\n{}\nlast".encode()
    for at in range(len(data) + 1):
        assert cut([data[:at], data[at:]], 100) == ["a\u2028b\u0085c\r".encode(), b"{}", b"last"]


@given(
    lines=st.lists(st.tuples(st.binary(min_size=1, max_size=9), st.integers(0, 300)), max_size=8),
    cuts=st.lists(st.integers(0, 8000), max_size=12),
    limit=st.integers(1024, 2000),
)
def test_any_pieces_give_each_line_whole_or_its_two_ends(lines, cuts, limit):
    lines = [unit.replace(b"\n", b"_") * times for unit, times in lines]
    data = b"\n".join(lines)
    pieces = [data[start:end] for start, end in pairwise([0, *sorted(cuts), None])]
    assert cut(pieces, limit) == [line if len(line) <= limit else (line[:512], line[-512:]) for line in lines if line]


def test_a_line_past_the_limit_is_not_held():
    piece = b"x" * 65536
    tracemalloc.start()
    seen = cut((bytes(bytearray(piece)) for _ in range(1000)), 1 << 20)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert seen == [(b"x" * 512, b"x" * 512)]
    assert peak < 2 << 20


def test_pretty_printed_json_stays_on_one_line():
    assert frame(b'{\n"a": "x\\ny"\n}') == b'{ "a": "x\\ny" }\n'
