"""The results of peers.py as an SVG: a bar for each median, and a line across it from the least to the most."""

from html import escape

WIDTH, LEFT, LONGEST, LINE = 720, 150, 480, 20
OURS, PEER, BARE = "#1f6feb", "#d9a441", "#afb8c1"


def figure(value):
    """To three significant digits, or whole."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _text(x, y, words, style=""):
    return f'<text x="{x:.0f}" y="{y}" {style}>{escape(words)}</text>'


def _bar(y, name, entry, scale):
    least, median, most = (LEFT + entry[key] * scale for key in ("least", "median", "most"))
    colour = OURS if name.startswith("XCE") else BARE if name.startswith("bare") else PEER
    return [
        _text(LEFT - 8, y, name, 'text-anchor="end"'),
        f'<rect x="{LEFT}" y="{y - 12}" width="{median - LEFT:.1f}" height="15" fill="{colour}"/>',
        f'<path d="M{least:.1f} {y - 8}v7m0 -3.5H{most:.1f}m0 -3.5v7" fill="none" stroke="#24292f"/>',
        _text(most + 6, y, figure(entry["median"])),
    ]


def plot(results):
    shapes, y = [], 0
    for row in results["rows"].values():
        if not row["entries"]:
            continue
        y += LINE + 10
        better = "more" if row["unit"] == "jobs/s" else "less"
        shapes.append(_text(12, y, f"{row['title']} ({row['unit']}; {better} is better)", 'font-weight="bold"'))
        scale = LONGEST / max(entry["most"] for entry in row["entries"].values())
        for name, entry in row["entries"].items():
            y += LINE
            shapes += _bar(y, name, entry, scale)
    footnote = f"Medians and ranges of {results['turns']} turns on {results['machine']}"
    shapes.append(_text(12, y + LINE + 10, footnote, 'font-size="11" fill="#57606a"'))
    size = f'width="{WIDTH}" height="{y + 2 * LINE + 4}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])
