"""Finished runs, kept under a key made of their settings, data and code."""

import hashlib
import json
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from everlearn.runs.provenance import Provenance
from everlearn.settings import CommonSettings
from everlearn.storage import home


def run_folder(origin: Provenance, *identity: Any) -> Path:
    """The place for a run. Anything that could change its numbers gives it another place."""
    machine = origin.model_dump(include={"code", "hardware", "precision", "versions"})
    key = hashlib.sha256(json.dumps([machine, *identity], sort_keys=True).encode()).hexdigest()
    return home() / "runs" / key[:20]


def changed_settings(settings: CommonSettings, usual: CommonSettings) -> dict[str, Any]:
    return {name: value for name, value in settings if value != getattr(usual, name)}


def command_line(*words: object, profile: str, seed: int, changes: Mapping[str, Any]) -> str:
    """The `everlearn` command that makes a run. It holds no path of the machine that ran it."""
    parts = ["everlearn", *words, "--profile", profile, "--seed", seed]
    for name, value in changes.items():
        parts += ["--set", f"{name}={value if isinstance(value, str) else str(value).lower()}"]
    return shlex.join([*map(str, parts), "--out", "DIR"])
