"""CODA-Prompt (Smith et al., 2023), as the KOPPA paper writes it in Eq. 1."""

from typing import Any, ClassVar

from everlearn.learners.prompted import PromptLearner


class Coda(PromptLearner):
    """Each component sees the query through a learned mask. Nothing holds its key back."""

    method = "coda"
    defaults: ClassVar[dict[str, Any]] = {"masks": True}
