"""A Sphinx extension that fills the reference pages' tables from the library at build time.

A line `{{fields everlearn.settings.Settings}}` becomes a table of that class's own fields, and
`{{recorded}}` a table of the recorded runs.
"""

import pkgutil
import re
from collections.abc import Iterable, Sequence
from typing import Any

from everlearn import recorded
from everlearn.runs.branch_results import Curve, SearchResult
from everlearn.runs.profiles import PROFILES, make_branch_settings, make_settings
from everlearn.runs.result import Result
from everlearn.runs.strategy_benchmark import StrategyScores
from everlearn.settings import BranchSettings, Settings


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def fields(name: str) -> str:
    model = pkgutil.resolve_name(name)
    make = {Settings: make_settings, BranchSettings: make_branch_settings}.get(model)
    if make is None:
        own = [key for key in model.model_fields if key in model.__annotations__]
        return table(
            ["Field", "Meaning"], [(f"`{k}`", model.model_fields[k].description) for k in own]
        )
    values = [make(profile, 0, {"device": "auto"}) for profile in PROFILES]
    rows = [
        (f"`{key}`", field.description, *(str(getattr(v, key)).lower() for v in values))
        for key, field in model.model_fields.items()
        if key != "profile"
    ]
    return table(["Setting", "Meaning", *PROFILES], rows)


def recorded_runs() -> str:
    kinds: Any = (Result, Curve, SearchResult, StrategyScores)
    origins = [record.provenance for kind in kinds for record in recorded.every(kind)]
    rows = [(f"`{p.command}`", p.commit[:8], f"{p.hardware}, {p.precision}") for p in origins]
    return table(["Command", "Commit", "Hardware"], rows)


def fill(app: Any, page: str, source: list[str]) -> None:
    if page.startswith("book/"):
        source[0] = re.sub(r"^\{\{fields (\S+)\}\}$", lambda m: fields(m[1]), source[0], flags=re.M)
        source[0] = re.sub(r"^\{\{recorded\}\}$", lambda _: recorded_runs(), source[0], flags=re.M)


def setup(app: Any) -> dict[str, bool]:
    app.connect("source-read", fill)
    return {"parallel_read_safe": True}
