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
        return (q.contiguous() @ k.contiguous().mT).mul_(q.shape[-1] ** -0.5).softmax(dim=-1) @ v
    return F.scaled_dot_product_attention(q, k, v)


def prefix_attention(attn: Any, x: Tensor, prompt: Tensor | None, outputs: int) -> Tensor:
    """Attention in which the first `outputs` tokens also look at a prompt.

    The prompt [batch, length, D] joins after the projections: its first half goes in front of
    the keys and its second half in front of the values. It asks nothing, so it adds no token.
    """

    def heads(t: Tensor) -> Tensor:
        """[batch, tokens, D] to [batch, heads, tokens, D / heads]."""
        return t.unflatten(2, (attn.num_heads, -1)).transpose(1, 2)

    q, k, v = map(heads, attn.qkv(x).chunk(3, dim=2))
    q, k = attn.q_norm(q[:, :, :outputs]), attn.k_norm(k)
    if prompt is not None:
        prompt_k, prompt_v = map(heads, prompt.to(v.dtype).chunk(2, dim=1))
        k, v = torch.cat([prompt_k, k], dim=2), torch.cat([prompt_v, v], dim=2)
    return attn.proj(attn.norm(attend(q, k, v).transpose(1, 2).flatten(2)))


def class_token_attention(attn: Any, x: Tensor) -> Tensor:
    """The first token's output of plain attention, without computing any key or value.

    With one query, it is cheaper to pull the query back through the keys' projection, and to
    average the tokens before the values' projection. The keys' bias shifts all scores alike.
    """
    to_q, to_k, to_v = attn.qkv.weight.unflatten(0, (3, attn.num_heads, -1))  # [heads, d, D]
    q_bias, _, v_bias = attn.qkv.bias.view(3, attn.num_heads, -1)
    q = torch.einsum("bi,hdi->bhd", x[:, 0], to_q) + q_bias
    shares = (torch.einsum("bhd,hdi->bhi", q * attn.scale, to_k) @ x.mT).softmax(dim=-1)
    v = torch.einsum("bhi,hdi->bhd", shares @ x, to_v) + v_bias
    return attn.proj(attn.norm(v.flatten(1)[:, None]))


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
        self,
        x: Tensor,
        prompts: Prompts = None,
        adapters: Sequence[Callable[..., Tensor]] = (),
        inner: int = 0,
    ) -> Tensor:
        """Run the layers. An adapter, if there is one for each layer, runs beside the MLP.

        The mean patch tokens of the `inner` layers before the last are appended to the feature.
        """
        blocks, taps = self.model.blocks, []
        by_layer = dict(enumerate(prompts.unbind(1) if torch.is_tensor(prompts) else prompts or ()))
        for layer, block in enumerate(blocks):
            # Only the class token leaves the last layer, so the others need not be computed.
            class_token_only = layer == len(blocks) - 1 and self.model.global_pool == "token"
            outputs = 1 if class_token_only else x.shape[1]
            attn, prompt = block.attn, by_layer.get(layer)
            linear_keys = isinstance(attn.k_norm, nn.Identity) and attn.qkv.bias is not None
            if class_token_only and linear_keys and prompt is None:
                mixed = class_token_attention(attn, block.norm1(x))
            else:
                mixed = prefix_attention(attn, block.norm1(x), prompt, outputs)
            x = x[:, :outputs] + block.ls1(mixed)
            update = block.ls2(block.mlp(block.norm2(x)))
            x = x + (update + adapters[layer](x) if adapters else update)
            if 0 < len(blocks) - 1 - layer <= inner:
                taps.append(self.model.norm(x[:, self.model.num_prefix_tokens :]).mean(dim=1))
        feature = self.model.forward_head(self.model.norm(x), pre_logits=True)
        return torch.cat([feature, *taps], dim=1).float()
