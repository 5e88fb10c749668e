"""The manual's one plot: how many items have landed by each minute of a night."""

import math

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 720, 320, 50, 20, 30, 40
_COLOURS = {"Ideal": "#777", "gtd": "#1a6fb5", "A shell loop": "#c2570c"}


def svg(curves, most):
    """`curves` has the seconds of each landing, by who landed and whether there were faults."""
    minutes = 5 * math.ceil(max(max(times, default=0) for times in curves.values()) / 300)

    def x(seconds):
        return round(_LEFT + (_WIDTH - _LEFT - _RIGHT) * seconds / 60 / minutes)

    def y(items):
        return round(_HEIGHT - _BOTTOM - (_HEIGHT - _TOP - _BOTTOM) * items / most)

    def text(left, top, words, anchor="start"):
        return f'<text x="{left}" y="{top}" text-anchor="{anchor}">{words}</text>'

    parts = [
        f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill="#fff"/>',
        text(10, 18, "Items landed"),
    ]
    for items in range(0, most + 1, 50):
        parts.append(f'<path d="M{x(0)} {y(items)}H{x(60 * minutes)}" stroke="#ddd"/>')
        parts.append(text(_LEFT - 8, y(items) + 4, items, "end"))
    parts += [text(x(60 * m), y(0) + 16, m, "middle") for m in range(0, minutes + 1, 5)]
    parts.append(text(x(30 * minutes), _HEIGHT - 6, "Minutes since the import", "middle"))
    for row, ((name, faults), times) in enumerate(curves.items()):
        dashes = ' stroke-dasharray="5 3"' if faults else ""
        pen = f'fill="none" stroke="{_COLOURS[name]}" stroke-width="2"{dashes}'
        steps = "".join(f"L{x(at)} {y(count)}" for count, at in enumerate(sorted(times), 1))
        left, top = _WIDTH - 220, y(most * 0.45) + 17 * row
        parts.append(f'<path d="M{x(0)} {y(0)}{steps}M{left} {top - 4}h28" {pen}/>')
        parts.append(text(left + 36, top, name + ", with faults" * faults))
    frame = f'viewBox="0 0 {_WIDTH} {_HEIGHT}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *parts, "</svg>\n"])
