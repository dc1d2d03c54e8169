"""Images, datasets, the task stream and batched augmentation."""
