import torch

from everlearn.data import batches
from everlearn.seeding import generator

RAMP = torch.linspace(0, 1, 64)
RAMPS = torch.stack([RAMP.expand(64, 64), RAMP.expand(64, 64).T]).expand(200, 2, 64, 64)


def spans(pixels):
    """The signed width and the height of each crop, read off the two ramps."""
    return pixels[:, 0, 0, -1] - pixels[:, 0, 0, 0], pixels[:, 1, -1, 0] - pixels[:, 1, 0, 0]


def test_crops_cover_the_allowed_areas_and_half_are_mirrored():
    width, height = spans(batches.augment(RAMPS, 0.5, True, generator(0)))
    area = width.abs() * height
    assert 0.49 < area.min() < 0.55
    assert 0.95 < area.max() < 1.001
    assert 80 < (width < 0).sum() < 120


def test_no_crop_and_no_flip_leave_the_image_alone():
    torch.testing.assert_close(batches.augment(RAMPS, 1.0, False, generator(0)), RAMPS)


def test_streaming_gives_the_same_batches_as_holding_the_task(tasks, monkeypatch):
    def epoch():
        cpu = torch.device("cpu")
        return list(batches.shuffled_batches(tasks[0].train, 8, 5, 1, cpu, generator(0)))

    held = epoch()
    monkeypatch.setitem(batches.RESIDENT_BYTES, "cpu", 0)
    torch.testing.assert_close(epoch(), held, rtol=0, atol=0)
    assert [len(labels) for _, labels in held] == [5, 5, 4, 4, 4, 4]
