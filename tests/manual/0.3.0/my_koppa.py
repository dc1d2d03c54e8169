"""A variation of KOPPA, as the book's page on your own method shows it."""

from everlearn.learners.koppa import Koppa


class SmallPrompts(Koppa):
    """Later tasks' prompts are kept small, so they add little to an old image's prompt."""

    class Settings(Koppa.Settings):
        penalty: float = 0.1
        """The new prompts' squared length has this weight beside KOPPA's loss."""

    def batch_loss(self, pixels, labels):
        loss = super().batch_loss(pixels, labels)
        size = self.pool.prompts.new.square().sum()
        self.log_values(prompt_size=size)
        return loss + self.settings.penalty * size if self.first_new_class else loss
