"""The methods by name."""

from everlearn.errors import unknown
from everlearn.learners.base import Learner
from everlearn.learners.coda import Coda
from everlearn.learners.finetune import FineTune, FineTunePlusPlus
from everlearn.learners.koppa import Koppa

METHODS: dict[str, type[Learner]] = {c.method: c for c in (Koppa, Coda, FineTune, FineTunePlusPlus)}


def find_method(name: str) -> type[Learner]:
    if str(name).lower() not in METHODS:
        raise unknown("method", name, METHODS)
    return METHODS[name.lower()]
