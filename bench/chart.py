"""Draws the headline comparisons of saved results as SVG: `python -m bench.chart RESULTS.json... > chart.svg`."""

import json
import sys
from html import escape
from pathlib import Path
from typing import Any

# A suite, the start of its table's title, what to call it, and the extra column to draw in place of the median.
PANELS = (
    ("decisions", "Decision: 100 ", "A decision, µs (shorter is better)", None),
    ("decisions", "Decision, recorded: 100 ", "A decision and its record, µs (shorter is better)", None),
    ("decisions", "Call, run and recorded: 100 ", "A call, run and recorded, µs (shorter is better)", None),
    ("models", "Short calls, 64", "Model calls a second (longer is better)", "requests/s"),
)
WIDTH, LABEL_WIDTH, BAR_WIDTH, ROW_HEIGHT = 720, 200, 440, 22


def _values(suites: dict[str, Any], suite: str, table: str, extra: str | None) -> dict[str, float]:
    rows = next(rows for title, rows in suites[suite]["tables"].items() if title.startswith(table))
    measured = {name: row for name, row in rows.items() if isinstance(row, dict) and name != "direct"}
    values = {name: row["extra"][extra] if extra else row["median_seconds"] * 1e6 for name, row in measured.items()}
    return dict(sorted(values.items(), key=lambda item: item[1], reverse=extra is not None))


def draw(suites: dict[str, Any]) -> str:
    parts, y = [], 10
    for suite, table, title, extra in PANELS:
        values = _values(suites, suite, table, extra)
        parts.append(f'<text x="16" y="{(y := y + 26)}" font-weight="bold">{escape(title)}</text>')
        for name, value in values.items():
            length, colour = (
                max(1, value / max(values.values()) * BAR_WIDTH),
                "#3350c4" if name == "Shutgate" else "#aab0bc",
            )
            y += ROW_HEIGHT
            parts += [
                f'<text x="{LABEL_WIDTH - 8}" y="{y}" text-anchor="end">{escape(name)}</text>',
                f'<rect x="{LABEL_WIDTH}" y="{y - 12}" width="{length:.0f}" height="15" fill="{colour}"/>',
                f'<text x="{LABEL_WIDTH + length + 6:.0f}" y="{y}">{value:{",.0f" if value >= 100 else ".3g"}}</text>',
            ]
        y += 8
    font = 'font-family="sans-serif" font-size="13"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {y + 12}" {font}>'
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>"])


if __name__ == "__main__":
    saved = [json.loads(Path(path).read_text())["suites"] for path in sys.argv[1:]]
    print(draw({name: suite for each in saved for name, suite in each.items()}))
