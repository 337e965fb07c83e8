"""Draws the main comparison as an SVG bar chart."""

GROUPS = (
    ("rlprep, LZ4", "rlprep", "Polars", "NumPy", "DuckDB"),
    ("rlprep, JSON lines", "DuckDB, JSON lines"),
    ("rlprep on Spark", "Spark SQL"),
)
_LABELS, _LONGEST_BAR, _LINE = 150, 380, 24


def bar_chart(figures: dict[str, dict[str, float]], rows: int) -> str:
    groups = [[name for name in group if name in figures] for group in GROUPS]
    slowest = max(figures[name]["seconds"] for group in groups for name in group)
    marks, y = [f'<text x="12" y="24" font-weight="bold">Seconds and peak memory for {rows:,} rows</text>'], 40
    for group in filter(None, groups):
        for name in group:
            seconds, colour = figures[name]["seconds"], "#1f6fb2" if name.startswith("rlprep") else "#aab2bb"
            width, memory = round(seconds / slowest * _LONGEST_BAR), figures[name]["peak_gb"]
            marks += [
                f'<text x="{_LABELS - 8}" y="{y + 14}" text-anchor="end">{name}</text>',
                f'<rect x="{_LABELS}" y="{y}" width="{width}" height="18" fill="{colour}"/>',
                f'<text x="{_LABELS + width + 6}" y="{y + 14}">{seconds:.1f} s, {memory:.1f} GB</text>',
            ]
            y += _LINE
        y += _LINE // 2
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="660" height="{y}" style="font: 13px sans-serif">',
            '<rect width="100%" height="100%" fill="white"/>',
            *marks,
            "</svg>\n",
        ]
    )
