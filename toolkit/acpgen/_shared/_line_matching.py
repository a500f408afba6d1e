"""The lines that two texts have in common, in order.

RapidFuzz finds a longest common subsequence exactly, but in quadratic time and without releasing the GIL. So long texts
are given to it in pieces that take milliseconds each. This module decides where to cut them.
"""

from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import ceil, sqrt

Pair = tuple[int, int]
"""A position in the old lines, and one in the new lines."""

_PIECE = 8000 * 8000
"""The most old lines times new lines in one piece."""
_ANCHOR_LENGTHS = (1, 32)
"""How many lines in a row make an anchor. Where every line is repeated, a long run of them may still be unique."""


def common_lines(old: Sequence[str], new: Sequence[str]) -> list[Pair]:
    """The positions of the lines that stay."""
    numbers = {line: number for number, line in enumerate(set(old).intersection(new))}
    if not numbers:
        return []
    # A line that only one text has can never match, so it is left out of the search.
    old_at = [at for at, line in enumerate(old) if line in numbers]
    new_at = [at for at, line in enumerate(new) if line in numbers]
    pairs = _match([numbers[old[at]] for at in old_at], [numbers[new[at]] for at in new_at])
    return [(old_at[a], new_at[b]) for a, b in pairs]


def _match(old: list[int], new: list[int]) -> list[Pair]:
    if old == new:
        return [(at, at) for at in range(len(old))]
    if len(old) * len(new) <= _PIECE:
        return _exact(old, new, (0, 0), (len(old), len(new)))
    # Each way to cut is misled by some text, so they are tried in turn until one leaves nothing to gain.
    most = (Counter(old) & Counter(new)).total()
    best: list[Pair] = []
    for anchors in _ways_to_cut(old, new):
        cuts = pairwise(_cuts([*anchors, (len(old), len(new))]))
        best = max(best, [pair for start, end in cuts for pair in _sliding(old, new, start, end)], key=len)
        if len(best) == most:
            break
    return best


def _ways_to_cut(old: list[int], new: list[int]) -> Iterator[list[Pair]]:
    for length in _ANCHOR_LENGTHS:
        in_old, in_new = _unique_runs(old, length), _unique_runs(new, length)
        if anchors := _longest_rising([(at, in_new[run]) for run, at in in_old.items() if run in in_new]):
            yield anchors
    yield []
    # With no unique run, the first copy of each line can be paired with its first copy, and so on.
    copies: defaultdict[int, deque[int]] = defaultdict(deque)
    for at, line in enumerate(new):
        copies[line].append(at)
    yield _longest_rising([(at, copies[line].popleft()) for at, line in enumerate(old) if copies[line]])


def _unique_runs(lines: list[int], length: int) -> dict[int, int]:
    """Where each run that occurs only once starts, by its hash. A collision could only make a patch longer."""
    runs = [hash(run) for run in zip(*(lines[skip:] for skip in range(length)), strict=False)]
    counts = Counter(runs)
    return {run: at for at, run in enumerate(runs) if counts[run] == 1}


def _longest_rising(pairs: list[Pair]) -> list[Pair]:
    """The most pairs that are in the same order in both texts, by patience sorting."""
    tops: list[int] = []
    piles: list[int] = []
    for _, at in pairs:
        piles.append(pile := bisect_left(tops, at))
        tops[pile : pile + 1] = [at]
    chosen: list[Pair] = []
    for pair, pile in zip(reversed(pairs), reversed(piles), strict=True):
        if pile == len(tops) - 1 - len(chosen):
            chosen.append(pair)
    return chosen[::-1]


def _cuts(anchors: list[Pair]) -> list[Pair]:
    """As few of the anchors as keep the pieces small, from the start to the last anchor."""
    cuts = [(0, 0)]
    for anchor, following in pairwise(anchors):
        if _area(cuts[-1], following) > _PIECE:
            cuts.append(anchor)
    return [*cuts, anchors[-1]]


def _sliding(old: list[int], new: list[int], start: Pair, end: Pair) -> Iterator[Pair]:
    """Match a stretch with no anchor through a window. Only a window's first half is kept, as its end is arbitrary."""
    while (area := _area(start, end)) > _PIECE:
        scale = sqrt(_PIECE / area)
        height, width = ceil((end[0] - start[0]) * scale), ceil((end[1] - start[1]) * scale)
        pairs = _exact(old, new, start, (start[0] + height, start[1] + width))
        middle = sum(start) + (height + width) // 2
        kept = [pair for pair in pairs if sum(pair) < middle] or pairs[:1]
        yield from kept
        start = (kept[-1][0] + 1, kept[-1][1] + 1) if kept else (start[0] + height, start[1] + width)
    yield from _exact(old, new, start, end)


def _exact(old: list[int], new: list[int], start: Pair, end: Pair) -> list[Pair]:
    from rapidfuzz.distance import Indel  # Most edits never need it, and it is slow to import.

    blocks = Indel.editops(old[start[0] : end[0]], new[start[1] : end[1]]).as_matching_blocks()
    return [(start[0] + a + step, start[1] + b + step) for a, b, size in blocks for step in range(size)]


def _area(start: Pair, end: Pair) -> int:
    return (end[0] - start[0]) * (end[1] - start[1])
