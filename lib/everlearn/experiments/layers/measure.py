"""What a branch at cut n achieves, and what it costs."""

import time
import timeit
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate

import torch
from torch import Tensor, nn

from everlearn.core.metrics import accuracy
from everlearn.data.images import Images
from everlearn.data.tasks import Task
from everlearn.experiments.layers.results import Trial
from everlearn.learners.branched.model import BranchedNetwork, Part, decision_rule
from everlearn.learners.branched.trunks import Relay

TIMED_BATCH, TIMED_REPEATS = 64, 2


def pooled(tasks: Sequence[Task], split: str) -> Images:
    """One split of several tasks, with the labels counted through all their classes."""
    starts = accumulate((len(task.classes) for task in tasks), initial=0)
    return sum(map(Images.shifted, (getattr(task, split) for task in tasks), starts), Images([]))


def count_parameters(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def score(network: BranchedNetwork, images: Images) -> dict[str, float]:
    """The accuracy under Eq. 2, with our offsets, and by the network's own rule."""
    return _by_rule(network.parts, network.settings.rule, network.read(images), images.labels)


class Trials:
    """Branches for the last of `tasks`, on a network that knows the others."""

    def __init__(
        self, network: BranchedNetwork, tasks: Sequence[Task], relay: Relay | None = None
    ) -> None:
        self.network, self.tasks, self.relay = network, tasks, relay
        self.val = pooled(tasks, "val")

    @cached_property
    def known(self) -> tuple[Tensor, Tensor]:
        """What the network makes of the validation images. No new branch changes that."""
        return self.network.read(self.val)

    def run(self, n: int) -> tuple[Trial, Part]:
        network, tasks, s = self.network, self.tasks, self.network.settings
        start = self._clock()
        branch = network.train_branch(tasks[-1], n, relay=self.relay)
        seconds = self._clock() - start
        (old, features), new = self.known, network.branch_logits(branch, self.val)
        read = torch.cat([old, new], dim=1), features
        first, last = tasks[0].val.labels, tasks[-1].val.labels
        predict = network.probabilities_function(branch)
        pixels = torch.zeros(TIMED_BATCH, 3, s.image_size, s.image_size, device=network.device)
        with torch.no_grad():
            times = timeit.repeat(lambda: predict(pixels).cpu(), number=1, repeat=TIMED_REPEATS)
        return Trial(
            n=n,
            base=accuracy(old[: len(first), : len(tasks[0].classes)], first),
            branch=accuracy(new[-len(last) :], last),
            **_by_rule([*network.parts, branch], s.rule, read, self.val.labels),
            saved_parameters=count_parameters(network.graph.trunk(n)),
            branch_parameters=count_parameters(branch),
            train_seconds=round(seconds, 3),
            predict_milliseconds=round(1000 * min(times) / TIMED_BATCH, 4),
        ), branch

    def _clock(self) -> float:
        """A branch is charged for the layers that the relay spares it, as if it trained alone."""
        return time.perf_counter() + (self.relay.spared if self.relay else 0)


def _by_rule(parts: Sequence[Part], own: str, read: Sequence[Tensor], labels: Tensor) -> dict:
    rules = ("joint", "calibrated", own)
    return {rule: accuracy(decision_rule(parts, rule)(*read), labels) for rule in rules}
