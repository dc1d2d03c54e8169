import pytest
import torch
from torch import fx, nn

from everlearn.branching import model
from everlearn.branching.fusion import FusedConv, can_fuse, fused
from everlearn.branching.graph import CutGraph
from everlearn.branching.networks import load_cnn
from everlearn.runs.profiles import make_branch_settings

CPU = torch.device("cpu")
pytestmark = pytest.mark.skipif(not can_fuse(CPU, torch.float32), reason="needs oneDNN on x86")


def pixels(count):
    return torch.randn(count, 3, 32, 32).contiguous(memory_format=torch.channels_last)


@torch.no_grad()
def used(network):
    """With batch norms that are far from the identity, as after training."""
    torch.manual_seed(0)
    for norm in (m for m in network.modules() if isinstance(m, nn.BatchNorm2d)):
        norm.momentum = 1.0
        for parameter in norm.parameters():
            nn.init.uniform_(parameter, 0.2, 0.6)
    network.train()(pixels(16))
    return network.eval()


def error(ours, theirs):
    return max((a - b).norm() / b.norm() for a, b in zip(ours, theirs, strict=True))


def count(module, kind):
    calls = (node for node in module.graph.nodes if node.op == "call_module")
    return sum(isinstance(module.get_submodule(node.target), kind) for node in calls)


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("resnet18", 1),
        ("resnet50", 11),
        ("torchvision:resnet18", 3),
        ("torchvision:mobilenet_v2", 13),
        ("torchvision:densenet121", 59),
        ("tf_efficientnet_b0", 40),
        ("convnext_atto", 20),
    ],
)
@torch.no_grad()
def test_the_same_crosses_every_cut(name, step):
    graph = CutGraph(used(load_cnn(name, pretrained=False)[0]))
    for n in {*range(0, graph.n_layers, step), graph.n_layers}:
        trunk = graph.trunk(n)
        fast = fused(trunk, torch.float32)
        for x in (pixels(1), pixels(3)):
            assert error(fast(x), trunk(x)) < 1e-4


@torch.no_grad()
def test_a_resnet_is_fused_whole_and_the_original_stays(snapshot):
    network = used(load_cnn("resnet18", pretrained=False)[0])
    trunk = CutGraph(network).trunk(20)
    before = snapshot(network), str(trunk.graph)
    (fast := fused(trunk, torch.float32))(pixels(2))
    assert (count(fast, FusedConv), count(fast, nn.BatchNorm2d | nn.ReLU)) == (20, 0)
    assert (snapshot(network), str(trunk.graph)) == before


@pytest.mark.skipif(not can_fuse(CPU, torch.bfloat16), reason="needs AVX-512 BF16")
@torch.no_grad()
def test_bfloat16_is_as_close_to_float32_as_it_is_unfused():
    trunk, x = CutGraph(used(load_cnn("resnet18", pretrained=False)[0])).trunk(16), pixels(8)
    exact = trunk(x)
    with torch.autocast("cpu", torch.bfloat16):
        ours, plain = fused(trunk, torch.bfloat16)(x), trunk(x)
    assert {t.dtype for t in ours} == {torch.bfloat16}
    assert error(ours, exact) < 1.1 * error(plain, exact)


class Unusual(nn.Module):
    """One layer is used twice, and values are also read before their norm and their ReLU."""

    def __init__(self, conv, norm):
        super().__init__()
        self.conv, self.norm, self.relu = nn.Conv2d(3, 3, 3, **conv), norm, nn.ReLU()

    def forward(self, x):
        normed = self.norm(self.conv(x))
        raw = self.conv(self.relu(normed))
        total = raw + self.norm(raw)
        return normed, self.relu(total), total


@pytest.mark.parametrize(
    ("conv", "norm", "fusions"),
    [
        ({"stride": 2, "dilation": 2, "groups": 3}, {}, 1),
        ({"bias": False}, {"affine": False}, 1),
        ({"padding": "same"}, {}, 0),
        ({"padding": 1, "padding_mode": "reflect"}, {}, 0),
        ({}, {"track_running_stats": False}, 0),
    ],
)
@torch.no_grad()
def test_only_what_is_safe_is_fused(conv, norm, fusions):
    trunk, x = fx.symbolic_trace(used(Unusual(conv, nn.BatchNorm2d(3, **norm)))), pixels(2)
    fast = fused(trunk, torch.float32)
    assert count(fast, FusedConv) == fusions
    assert error(fast(x), trunk(x)) < 1e-5


def test_a_branch_learns_the_same_from_a_fused_trunk(tasks, monkeypatch):
    small = {"pretrained": False, "precision": "float32", "base_epochs": 1, "lr": 1e-5}
    network = model.BranchedNetwork(make_branch_settings("quick", 0, small | {"device": "cpu"}))
    network.learn(tasks[0])

    def head():
        tail = network.train_branch(tasks[1], 16).tail
        return tail.get_submodule(network.graph.head_name).weight

    fast = head()
    monkeypatch.setattr(model, "can_fuse", lambda *_: False)
    assert 0 < error([fast], [head()]) < 0.01
