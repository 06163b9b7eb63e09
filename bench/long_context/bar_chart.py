"""Panels of horizontal bars that share their rows, as a self-contained SVG document."""

from dataclasses import dataclass
from html import escape

# In pixels.
MARGIN = 16
NAMES_WIDTH = 90
PANEL_WIDTH = 280
LONGEST_BAR = 180
ROW_HEIGHT = 22
# Okabe and Ito's, which the colour-blind can tell apart.
COLOURS = ["#999999", "#e69f00", "#56b4e9", "#009e73", "#0072b2"]


@dataclass(frozen=True)
class Bar:
    value: float
    label: str


@dataclass(frozen=True)
class Section:
    """A row of panels, each with a title and a bar for each name. Each has its own linear scale."""

    heading: str
    panels: dict[str, list[Bar]]


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'


def panel(x: int, y: int, title: str, bars: list[Bar]) -> list[str]:
    scale = LONGEST_BAR / (max(bar.value for bar in bars) or 1)
    parts = [text(x, y - 8, title, 'fill="#555"')]
    for row, bar in enumerate(bars):
        top, width, colour = y + row * ROW_HEIGHT, bar.value * scale, COLOURS[row % len(COLOURS)]
        parts.append(f'<rect x="{x}" y="{top}" width="{width:.2f}" height="16" fill="{colour}"/>')
        parts.append(text(x + width + 5, top + 12, bar.label))
    return [*parts, f'<path d="M{x} {y - 3}v{len(bars) * ROW_HEIGHT}" stroke="#555" stroke-width="0.5"/>']


def bar_chart(title: str, names: list[str], sections: list[Section], notes: list[str]) -> str:
    parts = [text(MARGIN, 28, title, 'font-size="16"')]
    y = 58
    for section in sections:
        parts.append(text(MARGIN, y, section.heading, 'font-weight="bold"'))
        y += 30
        parts += [text(MARGIN, y + row * ROW_HEIGHT + 12, name) for row, name in enumerate(names)]
        for column, (panel_title, bars) in enumerate(section.panels.items()):
            parts += panel(MARGIN + NAMES_WIDTH + column * PANEL_WIDTH, y, panel_title, bars)
        y += len(names) * ROW_HEIGHT + 26
    parts += [text(MARGIN, y + 16 * line, note, 'fill="#555"') for line, note in enumerate(notes)]
    width = MARGIN + NAMES_WIDTH + PANEL_WIDTH * max(3, *(len(section.panels) for section in sections))
    height = y + 16 * len(notes)
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12">',
            f'<rect width="{width}" height="{height}" fill="#fff"/>',
            *parts,
            "</svg>\n",
        ]
    )
