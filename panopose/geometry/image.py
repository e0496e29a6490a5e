"""Image operations in torch that respect a camera's edges: a panorama wraps across its seam."""

from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from panopose.compile import looked_up
from panopose.geometry.camera import Camera, Pinhole, pixel_areas, pixel_rays


@lru_cache(maxsize=64)
def ray_grid(camera: Camera, device: torch.device) -> Float[Tensor, "3 h w"]:
    return torch.tensor(pixel_rays(camera), dtype=torch.float32, device=device).permute(2, 0, 1).contiguous()


@lru_cache(maxsize=64)
def area_grid(camera: Camera, device: torch.device) -> Float[Tensor, "h w"]:
    return torch.tensor(pixel_areas(camera), dtype=torch.float32, device=device)


def wrap(image: Tensor, columns: int) -> Tensor:
    """Extend a panorama at its left and right with the columns from across the seam."""
    if torch.compiler.is_compiling():
        return torch.cat([image[..., -columns:], image, image[..., :columns]], dim=-1)
    return _Wrap.apply(image, columns)


class _Wrap(torch.autograd.Function):
    """`torch.cat` would lose a channels-last layout, and fill a whole image with zeros for each strip's gradient."""

    @staticmethod
    def forward(context: Any, image: Tensor, columns: int) -> Tensor:
        context.columns = columns
        layout = torch.channels_last if image.dim() == 4 and image.stride(1) == 1 else torch.contiguous_format
        shape = (*image.shape[:-1], image.shape[-1] + 2 * columns)
        wrapped = torch.empty(shape, dtype=image.dtype, device=image.device, memory_format=layout)
        wrapped[..., columns:-columns] = image
        wrapped[..., :columns], wrapped[..., -columns:] = image[..., -columns:], image[..., :columns]
        return wrapped

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        columns = context.columns
        inner = gradient[..., columns:-columns].clone()
        inner[..., -columns:].add_(gradient[..., :columns])
        inner[..., :columns].add_(gradient[..., -columns:])
        return inner, None


def pad(image: Float[Tensor, "b c h w"], wraps: bool) -> Tensor:
    """Add a border of one pixel that continues the image."""
    return F.pad(wrap(image, 1), (0, 0, 1, 1), mode="replicate") if wraps else F.pad(image, (1,) * 4, mode="replicate")


def box_blur(image: Float[Tensor, "b c h w"], wraps: bool) -> Float[Tensor, "b c h w"]:
    """The mean of each 3×3 neighbourhood."""
    return _BoxBlur.apply(image, wraps)


class _BoxBlur(torch.autograd.Function):
    """Shifted sums, which are faster than pooling. With either kind of border, the blur is its own transpose."""

    @staticmethod
    def forward(context: Any, image: Tensor, wraps: bool) -> Tensor:
        context.wraps = wraps
        return _blurred(image, wraps)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _blurred(gradient, context.wraps), None


def _blurred(image: Tensor, wraps: bool) -> Tensor:
    padded = pad(image, wraps)
    rows = (padded[..., :-2, :] + padded[..., 1:-1, :]).add_(padded[..., 2:, :])
    return (rows[..., :-2] + rows[..., 1:-1]).add_(rows[..., 2:]).mul_(1 / 9)


def gradients(image: Float[Tensor, "b c h w"], wraps: bool) -> tuple[Tensor, Tensor]:
    """Central differences along x and y."""
    padded = pad(image, wraps) / 2
    return padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2], padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]


def resize(image: Float[Tensor, "b c h w"], width: int, wraps: bool) -> Tensor:
    """Change the size by averaging downward, and bilinearly upward."""
    if width == image.shape[-1]:
        return image
    if width % image.shape[-1] and image.shape[-1] % width:
        larger = resize(image, image.shape[-1] * -(-width // image.shape[-1]), wraps)
        return F.interpolate(larger, (image.shape[-2] * width // image.shape[-1], width), mode="area")
    if width < image.shape[-1]:
        return _averaged(image, image.shape[-1] // width)
    factor = width // image.shape[-1]
    if not wraps:
        return F.interpolate(image, scale_factor=factor, mode="bilinear")
    return F.interpolate(wrap(image, 1), scale_factor=factor, mode="bilinear")[..., factor:-factor]


def _averaged(image: Tensor, factor: int) -> Tensor:
    """On a CPU, pooling takes planar images a pixel at a time, so whole rows are added first."""
    is_whole = image.shape[-2] % factor == image.shape[-1] % factor == 0
    if not (image.is_cpu and image.is_contiguous() and is_whole):
        return F.avg_pool2d(image, factor)
    rows = image.unflatten(-2, (-1, factor)).sum(-2)
    if factor == 2 and not image.requires_grad:
        return (rows[..., ::2] + rows[..., 1::2]).div_(4)
    return F.avg_pool2d(rows, (1, factor), divisor_override=factor**2)


def zoomed(image: Float[Tensor, "b c h w"], zoom: float, camera: Pinhole, mode: str = "bilinear") -> Tensor:
    """Enlarged about the principal point, and also mirrored if `zoom` is negative. It may have any size."""
    if zoom == 1:
        return image
    x, y = 2 * camera.cx / camera.width - 1, 2 * camera.cy / camera.height - 1
    affine = image.new_tensor([[1 / zoom, 0, x - x / zoom], [0, 1 / abs(zoom), y - y / abs(zoom)]])
    grid = F.affine_grid(affine.expand(len(image), 2, 3), list(image.shape), align_corners=False)
    return F.grid_sample(image, grid, mode, "border", align_corners=False)


def sample(image: Float[Tensor, "b c h w"], pixels: Float[Tensor, "b y x 2"], wraps: bool) -> Float[Tensor, "b c y x"]:
    """Look `pixels` up bilinearly."""
    height, width = image.shape[-2:]
    margin = int(wraps)
    image = wrap(image, margin) if wraps else image
    x, y = (pixels[..., 0] + margin) * (2 / (width + 2 * margin)) - 1, pixels[..., 1] * (2 / height) - 1
    # grid_sample's backward pass reads out of bounds at a NaN, which would end a diverged run with a crash.
    grid = torch.stack([x, y], dim=-1).nan_to_num()
    if torch.compiler.is_compiling() and image.is_cpu:
        return looked_up(image, grid)
    return F.grid_sample(image, grid, padding_mode="border", align_corners=False)
