"""A researcher's method, as the book's page on that shows it."""

import torch.nn.functional as F

import everlearn


class Mine(everlearn.Learner):
    """A linear probe whose old rows are pulled back to where they were."""

    learns_lone_class = True  # since its loss covers the old classes too

    class Settings(everlearn.Learner.Settings):
        strength: float = 1.0
        """The pull has this weight beside the cross-entropy."""

    def begin_task(self, task):
        self.old_rows = self.head.weight.detach().clone()
        super().begin_task(task)

    def batch_loss(self, pixels, labels):
        logits = self.head(self.encode(pixels))
        moved = self.head.weight[: self.first_new_class] - self.old_rows
        pull = self.settings.strength * moved.square().sum()
        return F.cross_entropy(logits, labels) + pull
