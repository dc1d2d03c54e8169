"""A timm ViT whose attention layers accept a prefix."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# For the first layers: [batch, layers, length, D], or a [batch, length, D] for each layer.
Prompts = Tensor | list[Tensor] | None


def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """softmax(q kᵀ / √d) v, by the fastest route."""
    if q.is_cpu and q.dtype == torch.bfloat16:  # the one case where the fused kernel is slower
        return (q * q.shape[-1] ** -0.5 @ k.mT).softmax(dim=-1) @ v
    return F.scaled_dot_product_attention(q, k, v)


def prefix_attention(attn: Any, x: Tensor, prompt: Tensor | None, outputs: int) -> Tensor:
    """Attention in which the first `outputs` tokens also look at a prompt.

    The prompt [batch, length, D] joins after the projections: its first half goes in front of
    the keys and its second half in front of the values. It asks nothing, so it adds no token.
    """

    def heads(t: Tensor) -> Tensor:  # [batch, tokens, D] -> [batch, heads, tokens, D / heads]
        return t.unflatten(-1, (attn.num_heads, -1)).transpose(1, 2)

    q, k, v = map(heads, attn.qkv(x).chunk(3, dim=-1))
    q, k = attn.q_norm(q[:, :, :outputs]), attn.k_norm(k)
    if prompt is not None:
        prompt_k, prompt_v = map(heads, prompt.to(v.dtype).chunk(2, dim=1))
        k, v = torch.cat([prompt_k, k], dim=2), torch.cat([prompt_v, v], dim=2)
    return attn.proj(attn.norm(attend(q, k, v).transpose(1, 2).flatten(2)))


class PromptedViT(nn.Module):
    """Pixels in [0, 1] to one float32 feature per image. With no prompts this is timm's output."""

    mean: Tensor
    std: Tensor

    def __init__(self, model: Any, normalize: bool = True) -> None:
        super().__init__()
        self.model = model
        self.width: int = model.embed_dim
        self.image_size: int = model.patch_embed.img_size[0]
        for name, neutral in (("mean", 0.0), ("std", 1.0)):
            values = model.pretrained_cfg[name] if normalize else [neutral]
            self.register_buffer(name, torch.tensor(values).view(-1, 1, 1), persistent=False)

    def forward(self, pixels: Tensor, prompts: Prompts = None) -> Tensor:
        return self.encode(self.embed(pixels), prompts)

    def embed(self, pixels: Tensor) -> Tensor:
        """The tokens that enter the first layer, which prompts do not change."""
        weight = self.model.patch_embed.proj.weight
        patches = self.model.patch_embed(((pixels - self.mean) / self.std).to(weight.dtype))
        return self.model.norm_pre(self.model._pos_embed(patches))

    def encode(
        self, x: Tensor, prompts: Prompts = None, adapters: Sequence[Callable[..., Tensor]] = ()
    ) -> Tensor:
        """Run the layers. An adapter, if there is one for each layer, runs beside the MLP."""
        blocks = self.model.blocks
        by_layer = dict(enumerate(prompts.unbind(1) if torch.is_tensor(prompts) else prompts or ()))
        for layer, block in enumerate(blocks):
            # Only the class token leaves the last layer, so the others need not be computed.
            class_token_only = layer == len(blocks) - 1 and self.model.global_pool == "token"
            outputs = 1 if class_token_only else x.shape[1]
            mixed = prefix_attention(block.attn, block.norm1(x), by_layer.get(layer), outputs)
            x = x[:, :outputs] + block.ls1(mixed)
            update = block.ls2(block.mlp(block.norm2(x)))
            x = x + (update + adapters[layer](x) if adapters else update)
        return self.model.forward_head(self.model.norm(x), pre_logits=True).float()
