"""Tables and listings."""

import html
import inspect
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

import pandas
from IPython.display import HTML, Markdown

from everlearn import recorded
from everlearn.display.style import label
from everlearn.hardware import describe, pick_device, pick_dtype
from everlearn.recorded.published import AVERAGE_ACCURACY
from everlearn.runs.profiles import PROFILES, active_profile, make_settings
from everlearn.runs.records import Record
from everlearn.runs.result import Result
from everlearn.runs.store import command_line

MEASURES = {
    "average_accuracy": "Average accuracy A_N (%)",
    "forgetting": "Forgetting F_N (points)",
    "forgetting_per_step": "Forgetting per step (points)",
    "drift": "Drift of old features (% of their length)",
}


def start() -> None:
    """Say what the live cells of this chapter will run on."""
    profile, settings = active_profile(), make_settings(None, 0, {})
    device = pick_device(settings.device)
    precision = str(pick_dtype(settings.precision, device)).removeprefix("torch.")
    print(f"Profile: {profile.name} ({profile.summary})")
    print(f"Device:  {device} ({describe(device)}), {precision}")


def source(thing: Callable[..., Any]) -> Markdown:
    """The library's own code, read from the imported object."""
    return Markdown(f"```python\n{textwrap.dedent(inspect.getsource(thing))}```")


def table(rows: Iterable[Mapping[str, Any]], caption: str, digits: int = 1, note: str = "") -> HTML:
    """Every cell is shown as text, whatever it holds. `note` is HTML."""
    cells = pandas.DataFrame(list(rows)).to_html(
        index=False, border=0, na_rep="–", float_format=f"{{:.{digits}f}}".format
    )
    return HTML(
        '<div class="tex2jax_ignore mathjax_ignore" style="overflow-x: auto">'
        f"<p><strong>{html.escape(caption)}</strong></p>{cells}{note}</div>"
    )


def compare(live: Sequence[Result], measure: str = "average_accuracy") -> HTML:
    """Each live result beside the recorded ones of that method, and the paper's figure."""
    rows, commands = [], []
    for result in live:
        row = {
            "Method": label(result),
            f"Live, {result.settings['profile']}": _spread([result], measure),
        }
        for profile in PROFILES.values():
            runs = recorded.results(result.method, profile.name, **result.variant)
            row[f"Recorded, {profile.name}"] = _spread(runs, measure) if runs else "not run yet"
            if not runs:
                words = ("run", result.method, "--data", profile.data)
                commands.append(
                    command_line(*words, profile=profile.name, seed=0, changes=result.variant)
                )
        if measure == "average_accuracy":
            figure = None if result.variant else AVERAGE_ACCURACY.get(result.method)
            row["Published"] = f"{figure:.2f}" if figure else "–"
        rows.append(row)
    return table(
        rows, MEASURES[measure], note=_folded("Commands for what is not run yet", commands)
    )


def origins(records: Iterable[Record]) -> HTML:
    """The command, commit and hardware behind recorded results."""
    lines = [
        f"{p.command}\n    commit {str(p.commit)[:10]}, {p.hardware}, {p.precision}, {p.date}"
        for p in (record.provenance for record in records)
    ]
    return HTML(_folded("How these were recorded", lines))


def _spread(runs: Sequence[Result], measure: str) -> str:
    values = [getattr(run, measure) for run in runs]
    if len(values) == 1:
        return f"{values[0]:.1f}"
    return f"{fmean(values):.1f} ± {stdev(values):.1f} ({len(values)} seeds)"


def _folded(summary: str, lines: Sequence[str]) -> str:
    body = html.escape("\n".join(lines))
    return f"<details><summary>{summary}</summary><pre>{body}</pre></details>" if lines else ""
