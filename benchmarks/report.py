"""Figures as Markdown tables with ratios, and as a chart."""

from html import escape

NAMES = {"python": "Official Python", "typescript": "TypeScript", "bare": "Bare msgspec", "peer": "The peer"}
LOWER_IS_BETTER = ("(ms)", "(MB)", "(µs)", "(kB)")
TARGETS = {
    "A short turn": {"typescript": 2},
    "A new session": {"typescript": 2},
    "A tool call with a diff": {"typescript": 3},
    "A tool call with a permission request": {"typescript": 3},
    "A whole step": {"typescript": 4},
    "Small chunks": {"typescript": 5},
    "stream": {"typescript": 5.5},
    "paced": {"typescript": 2.5},
    "tools": {"typescript": 9},
    "rpc": {"typescript": 2},
    "large": {"python": 1.8, "typescript": 1.8},
    "start-up (ms)": {"typescript": 2},
    "stream over WebSocket": {"typescript": 2},
    "stream over HTTP": {"typescript": 2},
    "stream over WebSocket with TLS": {"typescript": 2},
    "stream over HTTPS": {"typescript": 2},
    "rpc over WebSocket": {"python": 2, "typescript": 1},
    "100 kB chunks over WebSocket": {"python": 1.5, "typescript": 1.5},
    "100 kB chunks over HTTP": {"python": 2},
    "large over HTTP": {"python": 2},
    **{
        f"{framework}, {row}": {"peer": 2}
        for framework in ("Pydantic AI", "LangGraph")
        for row in ("a turn with a tool call", "small chunks", "start-up (ms)")
    },
}


def ratio(row, figures, other):
    """How many times better acpgen is than `other`. Where both versions were measured, the worse one counts."""
    quotients = [figures[name] / figures[other] for name in ("acpgen", "acpgen v1", "acpgen v2") if name in figures]
    return 1 / max(quotients) if row.endswith(LOWER_IS_BETTER) else min(quotients)


def charted(suite, row):
    """A row's label in the chart."""
    return row[0].upper() + row[1:] if suite == "turns" else f"Stubs: {row}"


def table(rows):
    contenders = list(dict.fromkeys(name for figures in rows.values() for name in figures))
    rivals = [name for name in ("python", "typescript", "stubs", "peer") if name in contenders]
    lines = [["", *(NAMES.get(name, name) for name in contenders), *(f"vs {NAMES.get(name, name)}" for name in rivals)]]
    lines.append(["---", *["---:"] * (len(lines[0]) - 1)])
    for row, figures in rows.items():
        numbers = [_number(figures[name]) if name in figures else "" for name in contenders]
        lines.append([row, *numbers, *(_verdict(row, figures, name) if name in figures else "" for name in rivals)])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _number(value):
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


def _verdict(row, figures, other):
    times, target = ratio(row, figures, other), TARGETS.get(row, {}).get(other)
    text = f"{times:.2f}x" if times < 2 else f"{times:.1f}x" if times < 20 else f"{times:.0f}x"
    return text if target is None else f"{text} (target {target}{'' if times >= target else ', missed'})"


def chart(rows):
    """An SVG bar chart of how many times faster acpgen is than each official SDK."""
    colours = {"python": "#3572a5", "typescript": "#d98324"}
    bars = {
        row: {name: ratio(row, figures, name) for name in colours if name in figures} for row, figures in rows.items()
    }
    scale = 360 / max(times for each in bars.values() for times in each.values())
    height = 50 + 36 * len(bars)
    parts = [f'<rect width="700" height="{height}" fill="white"/>']
    for x, (name, colour) in zip((270, 490), colours.items(), strict=True):
        parts.append(f'<text x="{x}" y="22" fill="{colour}" font-weight="bold">acpgen vs {NAMES[name]}</text>')
    for index, (row, each) in enumerate(bars.items()):
        top = 40 + 36 * index
        parts.append(f'<text x="260" y="{top + 18}" text-anchor="end">{escape(row.split(" (")[0])}</text>')
        for offset, (name, times) in zip((0, 14), each.items(), strict=False):
            parts.append(
                f'<rect x="270" y="{top + offset}" width="{times * scale:.0f}" height="13" fill="{colours[name]}"/>'
            )
            parts.append(
                f'<text x="{275 + times * scale:.0f}" y="{top + offset + 11}" font-size="11">{times:.1f}x</text>'
            )
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 700 {height}" font-family="sans-serif" font-size="13">'
    )
    return "\n".join([opening, *parts, "</svg>\n"])
