"""Teach a vision model new classes without keeping the old images.

The names in `__all__` are the stable interface. The subpackages are there to be read, and the
chapters use them, but they may change between releases.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from everlearn import _old_names
from everlearn.errors import EverlearnError

if TYPE_CHECKING:
    from everlearn.branching.model import load_branched
    from everlearn.branching.search import search_shared_layers
    from everlearn.evaluation.audit import audit
    from everlearn.learners.base import Learner
    from everlearn.runs.api import create_learner, load_learner, load_tasks
    from everlearn.runs.experiment import run
    from everlearn.runs.result import load_result
    from everlearn.taught.answers import predict, rank
    from everlearn.taught.lessons import learn
    from everlearn.taught.scoring import evaluate
    from everlearn.taught.shipping import export, pack
    from everlearn.taught.upkeep import info, remove, rename, undo

__version__ = "0.2.0"
__all__ = [
    "EverlearnError",
    "Learner",
    "audit",
    "create_learner",
    "evaluate",
    "export",
    "info",
    "learn",
    "load_branched",
    "load_learner",
    "load_result",
    "load_tasks",
    "pack",
    "predict",
    "rank",
    "remove",
    "rename",
    "run",
    "search_shared_layers",
    "undo",
]

# Imported on first use, so that `everlearn --help` does not wait for PyTorch.
_HOMES = {
    "Learner": "learners.base",
    "audit": "evaluation.audit",
    "create_learner": "runs.api",
    "evaluate": "taught.scoring",
    "export": "taught.shipping",
    "info": "taught.upkeep",
    "learn": "taught.lessons",
    "load_branched": "branching.model",
    "load_learner": "runs.api",
    "load_result": "runs.result",
    "load_tasks": "runs.api",
    "pack": "taught.shipping",
    "predict": "taught.answers",
    "rank": "taught.answers",
    "remove": "taught.upkeep",
    "rename": "taught.upkeep",
    "run": "runs.experiment",
    "search_shared_layers": "branching.search",
    "undo": "taught.upkeep",
}

sys.meta_path.insert(0, _old_names.Finder())


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'everlearn' has no attribute {name!r}")
    return getattr(import_module(f"everlearn.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
