"""The multi-scale residual VQ-VAE of VAR (Tian et al., 2024), with the released checkpoint's key names."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

SCALES = (1, 2, 3, 4, 5, 6, 8, 10, 13, 16)
RELEASED_WIDTH = 160
_MIXERS = (0, 0, 1, 1, 1, 2, 2, 3, 3, 3)
_LEVELS = (1, 1, 2, 2, 4)
_LATENT, _CODES = 32, 4096


def _norm(channels: int) -> nn.GroupNorm:
    return nn.GroupNorm(32, channels, eps=1e-6)


def _conv(before: int, after: int, size: int = 3) -> nn.Conv2d:
    return nn.Conv2d(before, after, size, padding=size // 2)


class ResidualBlock(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.norm1, self.conv1 = _norm(before), _conv(before, after)
        self.norm2, self.conv2 = _norm(after), _conv(after, after)
        self.nin_shortcut = nn.Identity() if before == after else _conv(before, after, 1)

    def forward(self, x: Tensor) -> Tensor:
        inner = self.conv1(functional.silu(self.norm1(x)))
        return self.nin_shortcut(x) + self.conv2(functional.silu(self.norm2(inner)))


class Attention(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm, self.qkv = _norm(channels), _conv(channels, 3 * channels, 1)
        self.proj_out = _conv(channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norm(x)).flatten(2).mT.chunk(3, dim=-1)
        return x + self.proj_out(functional.scaled_dot_product_attention(q, k, v).mT.reshape(x.shape))


class Downsample(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 3, stride=2)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(functional.pad(x, (0, 1, 0, 1)))


class Upsample(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = _conv(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(functional.interpolate(x, scale_factor=2.0))


class Level(nn.Module):
    """Blocks at one resolution, and the step to the next."""

    def __init__(self, before: int, after: int, blocks: int, attends: bool) -> None:
        super().__init__()
        self.block = nn.ModuleList(ResidualBlock(after if i else before, after) for i in range(blocks))
        self.attn = nn.ModuleList(Attention(after) if attends else nn.Identity() for _ in range(blocks))
        self.downsample: nn.Module = nn.Identity()
        self.upsample: nn.Module = nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        for block, attention in zip(self.block, self.attn, strict=True):
            x = attention(block(x))
        return self.upsample(self.downsample(x))


def _middle(channels: int) -> nn.Sequential:
    middle = nn.Sequential()
    middle.block_1, middle.attn_1 = ResidualBlock(channels, channels), Attention(channels)
    middle.block_2 = ResidualBlock(channels, channels)
    return middle


def _encoder(widths: list[int]) -> nn.Sequential:
    levels = [Level(widths[max(i - 1, 0)], width, 2, attends=i == 4) for i, width in enumerate(widths)]
    for level, width in zip(levels[:-1], widths, strict=False):
        level.downsample = Downsample(width)
    encoder = nn.Sequential()
    encoder.conv_in, encoder.down, encoder.mid = (_conv(3, widths[0]), nn.Sequential(*levels), _middle(widths[-1]))
    encoder.norm_out, encoder.silu, encoder.conv_out = (_norm(widths[-1]), nn.SiLU(), _conv(widths[-1], _LATENT))
    return encoder


class Decoder(nn.Module):
    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.conv_in, self.mid = _conv(_LATENT, widths[-1]), _middle(widths[-1])
        levels = [Level(widths[min(i + 1, 4)], width, 3, attends=i == 4) for i, width in enumerate(widths)]
        for level, width in zip(levels[1:], widths[1:], strict=True):
            level.upsample = Upsample(width)
        self.up = nn.ModuleList(levels)
        self.norm_out, self.conv_out = _norm(widths[0]), _conv(widths[0], 3)

    def forward(self, x: Tensor) -> Tensor:
        x = self.mid(self.conv_in(x))
        for level in reversed(self.up):
            x = level(x)
        return self.conv_out(functional.silu(self.norm_out(x)))


def area_resize(x: Tensor, side: int) -> Tensor:
    """Adaptive average pooling of square maps, as two products: MPS pools only to sides that divide the input's."""
    length = x.shape[-1]
    cells, sources = torch.arange(side, device=x.device)[:, None], torch.arange(length, device=x.device)
    overlaps = ((sources + 1) * side > cells * length) & (sources * side < (cells + 1) * length)
    means = overlaps.to(x.dtype) / overlaps.sum(dim=1, keepdim=True)
    return means @ x @ means.T


class Quantizer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("ema_vocab_hit_SV", torch.zeros(len(SCALES), _CODES))
        self.quant_resi: Any = nn.ModuleDict({"qresi_ls": nn.ModuleList(_conv(_LATENT, _LATENT) for _ in range(4))})
        self.embedding = nn.Embedding(_CODES, _LATENT)

    def contribution(self, scale: int, tokens: Tensor) -> Tensor:
        """What one scale's tokens add to the quantised latent."""
        codes = self.embedding(tokens).permute(0, 3, 1, 2)
        if SCALES[scale] != SCALES[-1]:
            codes = functional.interpolate(codes, size=SCALES[-1], mode="bicubic")
        return (codes + self.quant_resi.qresi_ls[_MIXERS[scale]](codes)) / 2

    def forward(self, latent: Tensor) -> list[Tensor]:
        residual, maps = latent, []
        codes = self.embedding.weight.float()
        for scale, side in enumerate(SCALES):
            cells = area_resize(residual.float(), side).permute(0, 2, 3, 1)
            maps.append((codes.square().sum(dim=1) - 2 * cells @ codes.T).argmin(dim=-1))
            residual = residual - self.contribution(scale, maps[-1])
        return maps

    def latent(self, maps: list[Tensor]) -> Tensor:
        return torch.stack([self.contribution(scale, tokens) for scale, tokens in enumerate(maps)]).sum(dim=0)


class VarVae(nn.Module):
    def __init__(self, width: int = RELEASED_WIDTH) -> None:
        super().__init__()
        widths = [width * factor for factor in _LEVELS]
        self.encoder, self.decoder, self.quantize = _encoder(widths), Decoder(widths), Quantizer()
        self.quant_conv, self.post_quant_conv = _conv(_LATENT, _LATENT), _conv(_LATENT, _LATENT)

    def encode(self, pixels: Tensor) -> Tensor:
        """The unquantised latent of (n, 3, 256, 256) pixels from -1 to 1."""
        return self.quant_conv(self.encoder(pixels))

    def decode(self, maps: list[Tensor]) -> Tensor:
        return self.decoder(self.post_quant_conv(self.quantize.latent(maps))).clamp(-1, 1)
