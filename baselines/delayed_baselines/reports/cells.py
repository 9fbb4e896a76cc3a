"""Figures and labels as the text of a table's cells."""

import math
import re
from collections.abc import Callable

from delayed_baselines.reports.estimates import Estimate


def interval(estimate: Estimate, text: Callable[[float], str]) -> str:
    if math.isnan(estimate.value):
        return ""
    if math.isnan(estimate.low) or estimate.low == math.inf:
        return text(estimate.value)
    return f"{text(estimate.value)} [{text(estimate.low)}, {text(estimate.high)}]"


def figure(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"


def count(value: float) -> str:
    """
    >>> [count(value) for value in (8.34, 227_200, 1_923_000, math.inf)]
    ['8.34', '227k', '1.92M', 'never']
    """
    if value == math.inf:
        return "never"
    unit, suffix = (1e6, "M") if value >= 1e6 else (1e3, "k") if value >= 1e3 else (1, "")
    return figure(value / unit) + suffix


def markdown_table(title: str, header: list[str], rows: list[list[str]]) -> list[str]:
    """A section's lines. A cell that holds only figures is left as it is."""

    def cell(text: str) -> str:
        return (
            text
            if re.fullmatch(r"[\w ,.:;/%>+\[\]-]*", text) and "_" not in text
            else escaped(text)
        )

    lines = [list(map(cell, header)), ["---"] * len(header), *(list(map(cell, r)) for r in rows)]
    return ["", f"## {escaped(title)}", "", *(f"| {' | '.join(line)} |" for line in lines)]


def escaped(text: str) -> str:
    """
    >>> print(escaped("a|b <i> gae_lambda=[1] _x_"))
    a\\|b \\<i\\> gae_lambda=\\[1\\] \\_x\\_
    """
    inert = r"(?<![^\W_])_|_(?![^\W_])|[\\`*\[\]<>|&$~#]"  # _ within a word is plain already
    return re.sub(inert, r"\\\g<0>", " ".join(text.split()))
