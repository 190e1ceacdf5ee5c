"""Makes training batches on the training device: mosaic, affine, colour and low light."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from edge.vision.preprocess import PAD_VALUE
from export.training.data import Pool
from export.training.mosaic import Mosaics, draw_at_once, draw_tile_by_tile, transform
from export.training.recipes import Recipe

SMALLEST_BOX_PX = 3
LEAST_VISIBLE = 0.25  # a smaller part of an object is neither taught nor denied
STRETCH = 1.15
LUMA = (0.299, 0.587, 0.114)


class Batch(NamedTuple):
    images: Tensor  # (n, 3, H, W), RGB in 0..1
    boxes: Tensor  # (n, m, 4), xyxy in pixels; those neither taught nor ignored are padding
    class_ids: Tensor  # (n, m)
    taught: Tensor  # (n, m) bool
    ignored: Tensor  # (n, m) bool
    tiles: Tensor  # (n, 4, 4): the xyxy of each quarter of a mosaic
    labelled: Tensor | None  # (n, 4, classes): what each tile's dataset labels; None: everything


class Augmenter:
    """A batch depends only on its arguments, so a resumed run sees what a whole one would."""

    def __init__(self, pool: Pool, recipe: Recipe) -> None:
        self._pool, self._recipe = pool, recipe
        self._device = device = pool.boxes.device
        self._generator = torch.Generator(device)
        self._size = torch.tensor(recipe.imgsz[::-1], device=device).float()
        self._draw = draw_tile_by_tile if device.type == "cpu" else draw_at_once
        self._quarters = torch.tensor([[0, 0], [1, 0], [0, 1], [1, 1]], device=device).bool()
        self._luma = torch.tensor(LUMA, device=device)

    def __call__(self, first: Tensor, seed: int, mosaic: float) -> Batch:
        """One image for each photo in `first`; a `mosaic` share of them show three more."""
        self._generator.manual_seed(seed)
        count = len(first)
        others = torch.randint(
            len(self._pool), (count, 3), generator=self._generator, device=self._device
        )
        photos = torch.cat([first[:, None], others], 1)
        cross = self._uniform(0.25, 0.75, count, 1, 2) * self._size
        cross = torch.where(self._chance(mosaic, count, 1, 1), cross.round(), self._size)
        low = torch.where(self._quarters, cross, 0)
        tiles = torch.cat([low, torch.where(self._quarters, self._size, cross)], -1)
        mosaics = self._arrange(photos, tiles)
        images, covered = self._draw(self._pool, mosaics, self._recipe.imgsz)
        # The letterbox's bars are added after the camera, so no light changes them.
        images = torch.where(covered[:, None], self._relight(images), PAD_VALUE / 255)
        images = images.contiguous(memory_format=torch.channels_last)
        labelled = None if self._pool.labelled is None else self._pool.labelled[photos]
        return Batch(images, *self._move_boxes(mosaics), tiles, labelled)

    def _uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return torch.empty(shape, device=self._device).uniform_(
            low, high, generator=self._generator
        )

    def _factor(self, most: float, *shape: int) -> Tensor:
        return self._uniform(-math.log(most), math.log(most), *shape).exp()

    def _chance(self, share: float, *shape: int) -> Tensor:
        return self._uniform(0, 1, *shape) < share

    def _arrange(self, photos: Tensor, tiles: Tensor) -> Mosaics:
        recipe, shape, sizes = self._recipe, photos.shape, self._pool.sizes[photos]
        fit = (self._size / sizes).amin(-1, keepdim=True)
        scale = fit * self._factor(recipe.zoom, *shape, 1) * self._factor(STRETCH, *shape, 2)
        # A large photo covers its tile wherever it slides, and a small one stays inside.
        slack = (sizes * scale - (tiles[..., 2:] - tiles[..., :2])).abs() + 0.1 * self._size
        centre = (tiles[..., :2] + tiles[..., 2:]) / 2 + slack * self._uniform(-0.5, 0.5, *shape, 2)
        scale[..., 0] *= torch.where(self._chance(0.5 * recipe.mirror, *shape), -1, 1)
        # Turning loosens the boxes, so half of the photos stay level.
        angle = self._uniform(-recipe.turn, recipe.turn, *shape).deg2rad() * self._chance(
            0.5, *shape
        )
        turn = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], -1)
        matrix = turn.view(*shape, 2, 2) * scale[..., None, :]
        return Mosaics(photos, tiles, matrix, centre - transform(matrix, sizes / 2))

    def _move_boxes(self, mosaics: Mosaics) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        rows, tiles = self._pool.boxes[mosaics.photos], mosaics.tiles
        low, high, matrix = rows[..., :2], rows[..., 2:4], mosaics.matrix[:, :, None]
        centre = transform(matrix, (low + high) / 2) + mosaics.shift[:, :, None]
        # Objects seldom fill their box's corners: this bounds the turned ellipse inside it.
        half = transform(matrix.square(), ((high - low) / 2).square()).sqrt()
        corners = torch.stack([centre - half, centre + half], -2)
        corners = corners.clamp(tiles[:, :, None, None, :2], tiles[:, :, None, None, 2:])
        size = corners[..., 1, :] - corners[..., 0, :]
        area = size.prod(-1)
        taught = (area > LEAST_VISIBLE * 4 * half.prod(-1)) & (size.amin(-1) >= SMALLEST_BOX_PX)
        taught &= rows[..., 5] == 0
        # Most rows are padding. Twice the fullest photo's count holds all but the rarest mosaic.
        rank = (area + taught * self._size.prod()).flatten(1)
        kept = rank.topk(min(max(2 * rows.shape[2], 16), rank.shape[1])).indices
        boxes = corners.flatten(-2).flatten(1, 2).gather(1, kept[..., None].expand(-1, -1, 4))
        class_ids, ignored = rows[..., 4].long(), (area > 0) & ~taught
        class_ids, taught, ignored = (
            column.flatten(1).gather(1, kept) for column in (class_ids, taught, ignored)
        )
        return boxes, class_ids, taught, ignored

    def _relight(self, images: Tensor) -> Tensor:
        """What lamps, night mode, a soft lens and a noisy sensor do to a scene."""
        recipe, each = self._recipe, (len(images), 1, 1, 1)
        grey, dark = self._chance(recipe.infrared, *each), self._chance(recipe.low_light, *each)
        images = (self._colour_matrices(grey[..., 0]) @ images.flatten(2)).view_as(images)
        images = images.clamp_(1e-4, 1).log_().mul_(self._factor(1.4, *each)).exp_()  # gamma
        softness = self._uniform(0, 1, *each) * (dark | self._chance(0.2, *each))
        _soften(images, softness)
        light = torch.where(dark, 0.25 * self._factor(2.8, *each), self._factor(1.35, *each))
        haze = self._uniform(0, 0.12, *each) * self._chance(0.3, *each)
        grain = torch.randn(images[:, :1].shape, generator=self._generator, device=self._device)
        grain *= self._uniform(0, 0.15, *each).square() * (dark | self._chance(0.2, *each))
        images = images.mul_(light * (1 - haze)).add_(grain.add_(haze))
        return images.clamp_(0, 1).mul_(255).round_().div_(255)

    def _colour_matrices(self, grey: Tensor) -> Tensor:
        count, identity = len(grey), torch.eye(3, device=self._device)
        hue = self._uniform(-0.1, 0.1, count, 1, 1) * (identity.roll(1, 0) - identity.roll(2, 0))
        colour = self._luma.lerp(identity + hue, self._uniform(0.4, 1.5, count, 1, 1))
        # Infrared shows cloth and skin at other brightnesses than the eye's, so any mix may occur.
        mix = self._uniform(-2, 2, count, 1, 3).softmax(-1)
        return torch.where(grey, mix, colour * self._factor(1.12, count, 3, 1))


def _soften(images: Tensor, amount: Tensor) -> None:
    """Blends towards the mean of each 3 x 3 window; pooling takes a CPU many times as long."""
    rows = (images[..., :-2, :] + images[..., 1:-1, :]).add_(images[..., 2:, :])
    windows = (rows[..., :-2] + rows[..., 1:-1]).add_(rows[..., 2:])
    images[..., 1:-1, 1:-1].mul_(1 - amount).addcmul_(windows, amount / 9)
