"""The one-versus-all head g, the prototypes that it trains on, and the task scores."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from everlearn.hardware import linear
from everlearn.heads.linear import GrowingLinear
from everlearn.heads.prototypes import PrototypeHead

MANY_SCORES = 2**20  # prototypes × classes, which some thirty tasks of ten classes reach
CPU_SCORES = 2**18  # as many as a core's cache holds


class _SumOverPrototypes(torch.autograd.Function):
    """Eq. 4 for many stored features. Each chunk gives its gradient while it is in the cache."""

    @staticmethod
    def forward(
        ctx: Any, weight: Tensor, bias: Tensor, features: Tensor, labels: Tensor, dtype: torch.dtype
    ) -> Tensor:
        total, rounded = bias.new_zeros(()), weight.to(dtype)
        ctx.slopes = of_weight, of_bias = torch.zeros_like(weight), torch.zeros_like(bias)
        rows = min(1024, 1 + CPU_SCORES // len(weight)) if features.is_cpu else len(features)
        for x, y in zip(features.split(rows), labels.split(rows), strict=True):
            x = x.to(dtype)
            m = linear(rounded, x).float().add_(bias[:, None])  # [classes, rows]
            # softplus(m), from kernels that are several times as fast on a CPU
            total += m.relu().sum() - m.abs().sigmoid_().log_().sum() - m.gather(0, y[None]).sum()
            error = m.sigmoid_().scatter_add_(0, y[None], m.new_full((1, len(y)), -1))
            of_weight += linear(error.to(dtype), x.T.contiguous())
            of_bias += error.sum(dim=1)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return *(gradient * slope for slope in ctx.slopes), None, None, None


class OvaHead(PrototypeHead):
    """Asks of every class, separately, "is it you?". Old tasks are present as stored features."""

    def __init__(self, width: int, dtype: torch.dtype = torch.float32) -> None:
        """`dtype` is that of the loss's product, once it is large enough to slow training."""
        super().__init__(width)
        self.linear, self.dtype = GrowingLinear(width), dtype

    def grow(self, classes: int) -> None:
        self.linear.grow(2 * classes)

    def logits(self, features: Tensor) -> Tensor:
        """[batch, classes, 2]: a logit for "no" and one for "yes"."""
        return self.linear(features).unflatten(-1, (-1, 2))

    def forward(self, features: Tensor) -> Tensor:
        """p_c as [batch, classes]. A row need not sum to one."""
        return self.logits(features).softmax(dim=-1)[..., 1]

    def loss(self, features: Tensor, labels: Tensor) -> Tensor:
        """Eq. 4, −log p_y − Σ_{c≠y} log(1 − p_c), averaged over the batch and the prototypes."""
        many = len(self.prototypes) * len(self.linear.bias) // 2 > MANY_SCORES
        return self._loss(features, labels, self.dtype if many else torch.float32)

    def _loss(self, features: Tensor, labels: Tensor, dtype: torch.dtype) -> Tensor:
        # A softmax over two logits is the sigmoid of their difference, which is half the work.
        weight, bias = (part[1::2] - part[::2] for part in self.linear.parameters())
        # With m for that difference, −log(1 − p) = softplus(m), and −log p = softplus(m) − m.
        m = F.linear(features, weight, bias)
        total = F.softplus(m).sum() - m.gather(1, labels[:, None]).sum()
        if stored := len(self.prototypes):
            total = total + _SumOverPrototypes.apply(
                weight, bias, self.prototypes, self.prototype_labels, dtype
            )
        return total / (len(labels) + stored)

    def refit(self, penalty: float) -> None:
        """Our addition: minimise Eq. 4 afresh on the prototypes, where all tasks weigh the same."""
        if not len(self.prototypes):
            return
        for parameter in self.parameters():
            nn.init.zeros_(parameter)
        solver = torch.optim.LBFGS(self.parameters(), max_iter=200, line_search_fn="strong_wolfe")

        def objective() -> Tensor:
            solver.zero_grad()
            value = self._loss(self.prototypes[:0], self.prototype_labels[:0], torch.float32)
            value = value + penalty * self.linear.weight.square().sum()
            value.backward()
            return value

        solver.step(objective)


def task_scores(p: Tensor, task_sizes: list[int]) -> Tensor:
    """Eq. 6: for each task, the largest p_c among its classes. [batch, tasks]."""
    return torch.stack([part.amax(dim=1) for part in p.split(task_sizes, dim=1)], dim=1)


def weigh_by_task(outputs: Tensor, scores: Tensor, task_sizes: list[int]) -> Tensor:
    """Eq. 7: each output of the head h, times the score of the task that its class is in."""
    return outputs * scores.repeat_interleave(torch.tensor(task_sizes).to(scores.device), dim=1)
