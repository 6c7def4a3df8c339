"""Results as an SVG bar chart. Each case is scaled to its fastest contender, so that losses show as wins do."""

from collections.abc import Sequence
from html import escape

from blasgraph.bench.results import CaseResult

_WIDTH, _NAMES, _LONGEST_BAR = 640, 110, 420
_ROW, _GAP = 20, 10
_OURS, _PEER, _INK = "#1f6feb", "#9aa4b0", "#1f2328"


def bar_chart(results: Sequence[CaseResult], title: str) -> str:
    shapes, y = [_text(12, 24, title, 'font-size="15" font-weight="600"')], 24 + _GAP
    for result in results:
        y += _ROW
        shapes.append(_text(12, y, result.label, 'font-weight="600"'))
        if result.ratio:
            shapes.append(_text(_WIDTH - 12, y, f"{result.ratio:.2f} times the fastest peer", 'text-anchor="end"'))
        shown = [one for one in result.measurements if one.status != "skipped"]
        fastest = max(result.gflops(one) or 0 for one in shown) or 1
        for one in shown:
            y += _ROW
            length = _LONGEST_BAR * (result.gflops(one) or 0) / fastest
            colour = _OURS if one is result.ours else _PEER
            shapes += [
                _text(_NAMES - 8, y, one.name, 'text-anchor="end"'),
                f'<rect x="{_NAMES}" y="{y - 12}" width="{length:.1f}" height="15" rx="2" fill="{colour}"/>',
                _text(_NAMES + length + 6, y, result.outcome(one)),
            ]
        y += _GAP
    size = f'width="{_WIDTH}" height="{y + _GAP}" viewBox="0 0 {_WIDTH} {y + _GAP}"'
    style = f'font-family="system-ui, sans-serif" font-size="13" fill="{_INK}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {size} {style}><title>{escape(title)}</title>'
    return "\n".join([opening, '<rect width="100%" height="100%" fill="white"/>', *shapes, "</svg>\n"])


def _text(x: float, y: float, content: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" {attributes}>{escape(content)}</text>'
