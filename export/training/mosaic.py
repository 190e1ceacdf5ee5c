"""Draws four photos into the four tiles of each training image."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from export.training.data import Pool


class Mosaics(NamedTuple):
    """How each tile shows its photo: image pixel = `matrix` @ photo pixel + `shift`."""

    photos: Tensor  # (n, 4): places in the pool
    tiles: Tensor  # (n, 4, 4): xyxy, row by row
    matrix: Tensor  # (n, 4, 2, 2)
    shift: Tensor  # (n, 4, 2)


class Drawn(NamedTuple):
    images: Tensor  # (n, 3, H, W), RGB in 0..1
    covered: Tensor  # (n, H, W) bool: where there is a photo


def draw_tile_by_tile(pool: Pool, mosaics: Mosaics, size: tuple[int, int]) -> Drawn:
    """For a CPU, where OpenCV warps bytes several times as fast as PyTorch samples floats."""
    images = np.zeros((len(mosaics.photos), *size, 3), np.uint8)
    covered = np.zeros(images.shape[:3], bool)
    # OpenCV counts from the first pixel's centre, and we from its corner.
    shift = mosaics.shift + mosaics.matrix.sum(-1) / 2 - 0.5 - mosaics.tiles[..., :2]
    warps = torch.cat([mosaics.matrix, shift[..., None]], -1).numpy()
    pixels, photos = pool.images.numpy(), mosaics.photos.numpy()
    tiles, sizes = mosaics.tiles.int().numpy(), pool.sizes[mosaics.photos].int().numpy()
    for at in np.ndindex(photos.shape):
        (x1, y1, x2, y2), (width, height) = tiles[at], sizes[at]
        if x1 == x2 or y1 == y2:
            continue
        photo, how = pixels[photos[at], :height, :width], (warps[at], (x2 - x1, y2 - y1))
        place = np.s_[at[0], y1:y2, x1:x2]
        images[place] = cv2.warpAffine(photo, *how, borderMode=cv2.BORDER_REPLICATE)
        whole = np.ones((height, width), np.uint8)
        covered[place] = cv2.warpAffine(whole, *how, flags=cv2.INTER_NEAREST)
    planes = torch.from_numpy(images).permute(0, 3, 1, 2).contiguous()
    return Drawn(planes.float().div_(255), torch.from_numpy(covered))


def draw_at_once(pool: Pool, mosaics: Mosaics, size: tuple[int, int]) -> Drawn:
    """For a GPU: samples each output pixel once, from a column of the image's four photos."""
    photos, side = mosaics.photos, pool.images.shape[1]
    x, y, width, height, top = _places_in_photos(pool, mosaics, size)
    covered = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    y = y.clamp_(0.5, side - 0.5).add_(top)
    grid = torch.stack([x * (2 / side) - 1, y * (0.5 / side) - 1], -1)
    chosen = pool.images.index_select(0, photos.flatten().to(pool.images.device))
    columns = chosen.to(photos.device).view(len(photos), 4 * side, side, 3)
    images = functional.grid_sample(
        columns.permute(0, 3, 1, 2).float(), grid, padding_mode="border", align_corners=False
    )
    return Drawn(images.div_(255), covered)


def _places_in_photos(pool: Pool, mosaics: Mosaics, size: tuple[int, int]) -> tuple[Tensor, ...]:
    """For each output pixel: its x and y in its photo, that photo's size, and its first row."""
    photos, cross = mosaics.photos, mosaics.tiles[:, 0, 2:]
    down, across = (torch.arange(side, device=photos.device) + 0.5 for side in size)
    a, b, c, d = mosaics.matrix.flatten(2).unbind(-1)
    inverse = torch.stack([d, -b, -c, a], -1) / (a * d - b * c)[..., None]
    origin = -transform(inverse.unflatten(-1, (2, 2)), mosaics.shift)
    top = torch.arange(4, device=photos.device).expand_as(photos)[..., None] * pool.images.shape[1]
    table = torch.cat([inverse, origin, pool.sizes[photos], top], -1)
    # Which photo a pixel shows depends on its column, then on its row.
    halves = table.view(-1, 2, 2, 9, 1).permute(2, 3, 0, 1, 4)
    by_column = torch.where(across >= cross[:, None, :1], halves[1], halves[0])
    a, b, c, d, x0, y0, width, height, top = by_column
    below = (down >= cross[:, 1:])[..., None]
    x, b, y, d, width, height, top = (
        torch.where(below, each[:, 1:], each[:, :1])
        for each in (x0 + a * across, b, y0 + c * across, d, width, height, top)
    )
    return x.addcmul_(b, down[:, None]), y.addcmul_(d, down[:, None]), width, height, top


def transform(matrix: Tensor, points: Tensor) -> Tensor:
    return (matrix * points[..., None, :]).sum(-1)
