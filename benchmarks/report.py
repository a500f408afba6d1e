"""Figures as Markdown tables with ratios, and as a chart."""

from html import escape

NAMES = {"python": "Official Python", "typescript": "TypeScript", "bare": "Bare msgspec"}
LOWER_IS_BETTER = ("(ms)", "(MB)", "(µs)", "(kB)")
TARGETS = {
    "stream": {"python": 12, "typescript": 5},
    "paced": {"python": 5, "typescript": 2},
    "tools": {"python": 8, "typescript": 8},
    "rpc": {"python": 4, "typescript": 2},
    "large": {"python": 1.5, "typescript": 1.5},
    "start-up (ms)": {"python": 6, "typescript": 1.7},
    "memory (MB)": {"python": 2},
    "stream over WebSocket": {"python": 5, "typescript": 2},
    "stream over HTTP": {"python": 10, "typescript": 2},
    "rpc over WebSocket": {"python": 2},
    "rpc over HTTP": {"python": 1.5},
    "pydantic flavour, stream": {"python": 2},
    "write-once, v1 prompt": {"stubs": 0.7},
    "write-once, v2 prompt": {"stubs": 0.7},
    "write-once, v2 stream": {"stubs": 0.7},
    "write-once, start-up (ms)": {"python": 5},
}


def ratio(row, figures, other):
    """How many times better acpgen is than `other`."""
    quotient = figures["acpgen"] / figures[other]
    return 1 / quotient if row.endswith(LOWER_IS_BETTER) else quotient


def table(rows):
    contenders = list(dict.fromkeys(name for figures in rows.values() for name in figures))
    rivals = [name for name in ("python", "typescript", "stubs") if name in contenders]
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
    scale = 440 / max(times for each in bars.values() for times in each.values())
    height = 50 + 36 * len(bars)
    parts = [f'<rect width="700" height="{height}" fill="white"/>']
    for x, (name, colour) in zip((190, 420), colours.items(), strict=True):
        parts.append(f'<text x="{x}" y="22" fill="{colour}" font-weight="bold">acpgen vs {NAMES[name]}</text>')
    for index, (row, each) in enumerate(bars.items()):
        top = 40 + 36 * index
        parts.append(f'<text x="180" y="{top + 18}" text-anchor="end">{escape(row.split(" (")[0])}</text>')
        for offset, (name, times) in zip((0, 14), each.items(), strict=False):
            parts.append(
                f'<rect x="190" y="{top + offset}" width="{times * scale:.0f}" height="13" fill="{colours[name]}"/>'
            )
            parts.append(
                f'<text x="{195 + times * scale:.0f}" y="{top + offset + 11}" font-size="11">{times:.1f}x</text>'
            )
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 700 {height}" font-family="sans-serif" font-size="13">'
    )
    return "\n".join([opening, *parts, "</svg>\n"])
