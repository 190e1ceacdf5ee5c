import shutil
from types import SimpleNamespace

import psutil
import pytest
import torch

from edge.errors import InputError
from export.training.data import Pool, load_splits
from tests.support.shapes import write_shapes


def test_merging_matches_classes_by_name_and_remembers_who_labels_what(tmp_path):
    both = write_shapes(tmp_path / "both", {"train": 2, "val": 1})
    blue = write_shapes(tmp_path / "blue", {"train": 1, "val": 1, "test": 3}, labelled=("blue",))
    (blue / "classes.txt").write_text("Blue")
    data = load_splits([both, blue])
    assert data.train.classes == ["red", "blue"]
    assert data.train.labelled.tolist() == [[True, True], [True, True], [False, True]]
    assert data.train.samples[2].class_ids.tolist() == [1]
    assert (len(data.val.samples), len(data.test.samples)) == (2, 3)


def test_choosing_classes(tmp_path):
    write_shapes(tmp_path)
    assert load_splits([tmp_path], ["blue"]).train.samples[0].class_ids.tolist() == [0]
    with pytest.raises(InputError, match=r"'green'.*red, blue"):
        load_splits([tmp_path], ["green"])


def test_without_a_val_split_the_last_images_are_held_out(tmp_path):
    data = load_splits([write_shapes(tmp_path, {"train": 20})])
    assert [sample.image.stem for sample in data.val.samples] == ["018", "019"]
    assert len(data.train.samples) == 18


def test_images_that_choose_the_checkpoint_are_not_reported_as_a_test(tmp_path):
    (write_shapes(tmp_path) / "data.yaml").write_text(
        "train: images/train\nval: images/val\ntest: images/val\nnames: [red, blue]"
    )
    data = load_splits([tmp_path])
    assert (len(data.val.samples), len(data.test.samples)) == (8, 0)


def test_datasets_that_only_number_their_classes_are_not_merged(tmp_path):
    (write_shapes(tmp_path / "a") / "classes.txt").unlink()
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    with pytest.raises(InputError, match="only numbers"):
        load_splits([tmp_path / "a", tmp_path / "b"])


def test_images_that_outgrow_memory_go_to_disk_unchanged(tmp_path, monkeypatch):
    corpus, cpu = load_splits([write_shapes(tmp_path)]).train, torch.device("cpu")
    in_memory = Pool(corpus, 64, cpu, tmp_path)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1))
    assert torch.equal(Pool(corpus, 64, cpu, tmp_path).images, in_memory.images)


@pytest.mark.parametrize("name", ["\x1b[32mhat", "x" * 65])
def test_a_class_name_that_no_bundle_can_hold_is_refused_before_training(tmp_path, name):
    (write_shapes(tmp_path) / "classes.txt").write_text(f"red\n{name}", encoding="utf-8")
    with pytest.raises(InputError, match=r"rename the class .*1 to 64 printable"):
        load_splits([tmp_path])
