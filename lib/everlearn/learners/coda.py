"""CODA-Prompt (Smith et al., 2023), as the KOPPA paper writes it in Eq. 1."""

from typing import Any, ClassVar

from torch import Tensor

from everlearn.data.images import Images
from everlearn.data.tasks import Task
from everlearn.learners.base import Groups
from everlearn.learners.prompted import PromptLearner
from everlearn.prompts.pool import PromptPool
from everlearn.settings import Settings


class Coda(PromptLearner):
    """Every task adds components to a pool, and a query mixes them all. Nothing holds keys back."""

    method = "coda"
    defaults: ClassVar[dict[str, Any]] = {"masks": True}

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        shape = (settings.prompt_layers, settings.prompt_length, self.vit.width)
        self.pool = PromptPool(*shape, settings.masks).to(self.device)

    def begin_task(self, task: Task) -> None:
        super().begin_task(task)
        s, tasks = self.settings, task.stream_length
        count = max(1, s.pool_size // tasks) if tasks else s.components_per_task
        self.pool.grow(len(self.task_classes) - 1, count, self.random("pool"))

    def prompt_groups(self) -> Groups:
        s, pool = self.settings, self.pool
        rates = [(pool.prompts, s.prompt_lr), (pool.keys, s.key_lr), (pool.masks, s.key_lr)]
        return [{"params": part.parameters(), "lr": lr} for part, lr in rates if part is not None]

    def prompt(self, query: Tensor) -> Tensor:
        return self.pool(query)

    def end_task(self, task: Task) -> None:
        self.pool.freeze()
        super().end_task(task)

    def features_as_of(self, images: Images, queries: Tensor, task: int) -> Tensor:
        """The features as they were when `task` had just ended. Frozen components allow that."""
        return self.over(images, lambda pixels, q: self.vit(pixels, self.pool(q, task)), queries)
