"""Ways to measure time, arithmetic and memory."""

import contextlib
import subprocess
import time
from itertools import accumulate
from math import prod
from statistics import median
from unittest import mock

import psutil
import torch
from torch.utils.flop_counter import FlopCounterMode

from everlearn.hardware import linear
from everlearn.prompts.frozen import PACKED


def seconds(work, device):
    wait = torch.accelerator.synchronize if device.type != "cpu" else lambda: None
    wait()
    start = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - start


def in_turn(works, device, repeats):
    """The median time of each. Taking turns spreads a machine's changes of pace over all."""
    rounds = [[seconds(work, device) for work in works.values()] for _ in range(repeats)]
    return dict(zip(works, map(median, zip(*rounds, strict=True)), strict=True))


def flops(work):
    countable = mock.patch("everlearn.hardware.onednn_is_faster", return_value=False)
    ops = torch.ops.mkldnn
    packed = {
        ops._linear_pointwise: lambda x, *_, out_shape: 2 * x.numel() * out_shape[-1],
        ops._convolution_pointwise: lambda x, w, *_, out_shape: 2 * prod(out_shape + w[1:]),
    }
    with countable, FlopCounterMode(display=False, custom_mapping=packed) as counter:
        work()
    return counter.get_total_flops()


def matrix_rate(device, dtype):
    """The best FLOP/s that this machine reaches on one large product."""
    n = 1536 if device.type == "cpu" else 8192
    a, b = torch.randn(2, n, n, device=device, dtype=dtype)
    return 2 * n**3 / min(seconds(lambda: linear(a, b), device) for _ in range(15))


def weight_bytes(model):
    """Of the weights, and of the packed copies that frozen layers keep."""
    copies = (m.weight for m in model.modules() for name in PACKED if name in vars(m))
    return sum(weight.nbytes for weight in (*model.parameters(), *copies))


def working_bytes(work, device):
    """The most memory that tensors made by `work` take at any one time."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - before
    with torch.profiler.profile(profile_memory=True) as profile:
        work()
    events = (e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]")
    return max(accumulate(e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())))


def whole_process(command, **options):
    """Seconds, and the peak resident bytes of the process and its children together."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([str(word) for word in command], stdout=subprocess.DEVNULL, **options)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):  # one of them has just ended
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        with contextlib.suppress(psutil.TimeoutExpired):
            process.wait(timeout=0.2)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start, peak
