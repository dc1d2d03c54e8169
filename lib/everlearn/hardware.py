"""Choosing the device, the precision and the fastest kernel."""

import platform
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from everlearn.errors import EverlearnError


def pick_device(name: str = "auto") -> torch.device:
    """The device of that name, or an error if this machine lacks it."""
    present = [f"cuda:{i}" for i in range(torch.cuda.device_count())]
    present += ["mps"] * torch.backends.mps.is_available() + ["cpu"]
    full_name = {"auto": present[0], "cuda": "cuda:0"}.get(name, name)
    if full_name not in present:
        raise EverlearnError(
            f"The device {name!r} is not available on this machine. "
            f"Choose from: auto, {', '.join(present)}."
        )
    return torch.device(full_name)


def pick_dtype(precision: str, device: torch.device) -> torch.dtype:
    """For `auto`, bfloat16 only where it is native: emulated, it is slower than float32."""
    if precision != "auto":
        return getattr(torch, precision)
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def describe(device: torch.device) -> str:
    """The hardware in words, for a result's provenance."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "mps":
        return f"Apple {platform.machine()} GPU"
    capabilities: dict = getattr(torch.cpu, "get_capabilities", dict)()
    name = capabilities.get("cpu_name") or platform.processor() or platform.machine()
    # A virtual machine often names only the family, whose members differ in speed and rounding.
    return f"{name}, {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"


@cache
def onednn_is_faster() -> bool:
    """On AMD's CPUs with AVX-512, PyTorch's usual float32 product is slower than oneDNN's."""
    wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return wide and torch.backends.mkldnn.is_available() and "AMD" in describe(torch.device("cpu"))


def linear(x: Tensor, weight: Tensor) -> Tensor:
    """`F.linear` for large inputs, by the faster route."""
    plain = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if plain and onednn_is_faster():
        return F.linear(x.contiguous().to_mkldnn(), weight).to_dense()
    return F.linear(x, weight)
