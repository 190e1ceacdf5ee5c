import pytest
import torch

from export.training.augment import Augmenter
from export.training.data import Pool, load_splits
from export.training.mosaic import draw_at_once
from export.training.recipes import Recipe
from tests.support.shapes import write_shapes

PHOTOS = torch.arange(16)


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    folder = write_shapes(tmp_path_factory.mktemp("shapes"))
    return Pool(load_splits([folder]).train, 128, torch.device("cpu"), folder)


@pytest.fixture
def true_colours(monkeypatch):
    monkeypatch.setattr(Augmenter, "_relight", lambda _, images: images)


def augmenter(pool, **settings):
    return Augmenter(pool, Recipe(imgsz=(96, 128), **{"low_light": 0, "infrared": 0} | settings))


@pytest.mark.parametrize("mosaic", [0, 1])
def test_boxes_stay_on_their_objects_and_every_object_keeps_a_box(pool, true_colours, mosaic):
    batch = augmenter(pool, turn=0)(PHOTOS, 1, mosaic)
    assert batch.taught.sum() >= 24
    for image, boxes, class_ids, taught, ignored in zip(*batch[:5], strict=True):
        redness = image[0] - image[2]
        unexplained = redness.abs() > 0.3
        for (x1, y1, x2, y2), class_id in zip(
            boxes[taught].round().int(), class_ids[taught], strict=True
        ):
            inside = redness[y1:y2, x1:x2] * (-1 if class_id else 1)
            assert (inside > 0.3).float().mean() > 0.7
        for x1, y1, x2, y2 in boxes[taught | ignored].round().int():
            unexplained[max(y1 - 2, 0) : y2 + 2, max(x1 - 2, 0) : x2 + 2] = False
        assert not unexplained.any()


def test_turned_boxes_stay_centred_on_their_objects(pool, true_colours):
    batch = augmenter(pool, turn=30, zoom=1)(PHOTOS, 2, 0)
    checked = 0
    for image, boxes, class_ids, taught in zip(*batch[:4], strict=True):
        box = boxes[taught & (class_ids == 0)].flatten()
        if len(box) and box.min() > 4 and box[2] < 124 and box[3] < 92:
            centre = (image[0] - image[2] > 0.4).nonzero().float().mean(0).flip(0) + 0.5
            assert centre.tolist() == pytest.approx(((box[:2] + box[2:]) / 2).tolist(), abs=1.5)
            checked += 1
    assert checked >= 4


def test_a_seed_fixes_the_batch(pool):
    augment = augmenter(pool)
    first, other, again = (augment(PHOTOS, seed, 0.5).images for seed in (1, 2, 1))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_night_is_grey_and_dark_but_leaves_the_letterbox_alone(pool):
    day, night = (
        augmenter(pool, low_light=share, infrared=share)(PHOTOS, 3, 0).images for share in (0, 1)
    )
    bars = (day == 114 / 255).all(1, keepdim=True).expand_as(day)
    assert bars.any()
    assert (night[bars] == 114 / 255).all()
    assert (night[:, 0] - night[:, 2]).abs().max() < 0.005
    assert night[~bars].mean() < 0.6 * day[~bars].mean()


def test_a_gpu_draws_what_a_cpu_does(pool, true_colours, monkeypatch):
    on_cpu = augmenter(pool, turn=20)(PHOTOS, 3, 0.7)
    monkeypatch.setattr("export.training.augment.draw_tile_by_tile", draw_at_once)
    apart = (augmenter(pool, turn=20)(PHOTOS, 3, 0.7).images - on_cpu.images).abs() * 255
    assert 0 < apart.mean() < 0.5
    assert (apart > 4).float().mean() < 1e-3
