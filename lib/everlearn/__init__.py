"""Teach a vision model new classes without keeping the old images.

The names in `__all__` and `everlearn.core` are the stable interface. The other subpackages are
there to be read, and the chapters use them, but they may change between releases.
"""

from typing import TYPE_CHECKING

import lazy_loader

__version__ = "0.3.0"

if TYPE_CHECKING:
    from everlearn.data.streams import make_task
    from everlearn.experiments.api import create_learner, load_learner, load_tasks
    from everlearn.experiments.audit import audit
    from everlearn.experiments.experiment import run
    from everlearn.experiments.layers.search import search_shared_layers
    from everlearn.experiments.result import load_result
    from everlearn.learners.base import Learner
    from everlearn.learners.branched.model import load_branched
    from everlearn.photos.answers import predict, rank
    from everlearn.photos.lessons import learn
    from everlearn.photos.scoring import evaluate
    from everlearn.photos.shipping import export, pack
    from everlearn.photos.upkeep import info, remove, rename, undo
    from everlearn.support.errors import EverlearnError
else:  # each on first use, so that `everlearn --help` does not wait for PyTorch
    __getattr__, __dir__, __all__ = lazy_loader.attach(
        __name__,
        submod_attrs={
            "data.streams": ["make_task"],
            "experiments.api": ["create_learner", "load_learner", "load_tasks"],
            "experiments.audit": ["audit"],
            "experiments.experiment": ["run"],
            "experiments.layers.search": ["search_shared_layers"],
            "experiments.result": ["load_result"],
            "learners.base": ["Learner"],
            "learners.branched.model": ["load_branched"],
            "photos.answers": ["predict", "rank"],
            "photos.lessons": ["learn"],
            "photos.scoring": ["evaluate"],
            "photos.shipping": ["export", "pack"],
            "photos.upkeep": ["info", "remove", "rename", "undo"],
            "support.errors": ["EverlearnError"],
        },
    )
