"""One look for every figure, and one name and colour for every method."""

import base64
import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, ParamSpec

import matplotlib
import seaborn
from matplotlib.figure import Figure
from PIL import Image

from everlearn.runs.result import Result

P = ParamSpec("P")

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
BLUE, ORANGE, GREEN, RED = "#0072B2", "#E69F00", "#009E73", "#D55E00"
PINK, SKY, GREY, INK = "#CC79A7", "#56B4E9", "#8C8C8C", "#222222"
CYCLE = (BLUE, ORANGE, GREEN, PINK, RED, SKY, GREY, INK)
MARKERS = "osD^vPX*"

VARIANTS = {"train_prompts=False": "prompts not trained", "projection=none": "no projection"}
COLOURS = {
    "KOPPA": BLUE,
    "CODA": ORANGE,
    "FT": RED,
    "FT++": PINK,
    "KOPPA, no projection": GREEN,
    "KOPPA, prompts not trained": GREY,
}
STYLE: Any = {
    **seaborn.axes_style("ticks"),
    "font.family": "DejaVu Sans",  # it ships with matplotlib, and has the Greek letters
    "font.size": 10,
    "axes.titlesize": 10,
    "legend.fontsize": 9,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.markersize": 4,
    "text.parse_math": False,  # a $ in a class name is a dollar sign
}


def label(result: Result) -> str:
    changes = (f"{name}={value}" for name, value in result.changes.items())
    return ", ".join([result.method.upper(), *(VARIANTS.get(c, c) for c in changes)])


@dataclass
class Picture:
    """A figure, and the words that stand in for it."""

    figure: Figure
    alt: str

    def encoded(self, kind: str = "png", dpi: int = 130, colours: int = 128) -> bytes:
        """With a small palette, which keeps the stored chapters light."""
        raw, small = io.BytesIO(), io.BytesIO()
        with matplotlib.rc_context(STYLE):
            self.figure.savefig(raw, format="png", dpi=dpi, pil_kwargs={"compress_level": 0})
        image = Image.open(raw).convert("RGB").quantize(colours, Image.Quantize.MAXCOVERAGE)
        image.save(small, kind, lossless=True)
        return small.getvalue()

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict[str, str], dict[str, Any]]:
        data = {"image/png": base64.b64encode(self.encoded()).decode(), "text/plain": self.alt}
        width = round(100 * self.figure.get_figwidth())
        return data, {"image/png": {"alt": self.alt, "width": width}}


def styled(draw: Callable[P, Picture]) -> Callable[P, Picture]:
    """Draw in the book's style, and leave the reader's own matplotlib settings alone."""

    @wraps(draw)
    def inner(*args: P.args, **kwargs: P.kwargs) -> Picture:
        with matplotlib.rc_context(STYLE):
            return draw(*args, **kwargs)

    return inner


def panels(
    columns: int = 1, height: float = 3.1, rows: int = 1, **options: Any
) -> tuple[Figure, Any]:
    """A figure as wide as the page, and its axes as a flat array."""
    figure = Figure(figsize=(7.4, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options).ravel()
