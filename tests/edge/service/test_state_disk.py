import os

import pytest

from edge.service import state_disk
from edge.service.state_disk import disk_is_missing


@pytest.fixture(autouse=True)
def fstab(tmp_path, monkeypatch):
    monkeypatch.setattr(state_disk, "FSTAB", tmp_path / "fstab")
    return tmp_path / "fstab"


@pytest.mark.parametrize("below", ["", "edgewatch"])
def test_a_listed_mount_point_waits_for_its_disk(tmp_path, fstab, below):
    state = tmp_path / "my ssd" / below
    state.mkdir(parents=True)
    assert not disk_is_missing(state)
    line = f"LABEL=ssd\t{tmp_path}/my\\040ssd/ ext4 nofail 0 2\n"
    fstab.write_text(f"/dev/root / ext4 defaults\n/swap none swap sw\n\n  #{line}")
    assert not disk_is_missing(state)
    fstab.write_text(line)
    assert disk_is_missing(state)
    assert not disk_is_missing(tmp_path / "elsewhere")


def test_a_folder_that_cannot_be_written_waits_unless_it_holds_models(tmp_path, monkeypatch):
    access = os.access  # no mode would keep root from writing
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK and access(path, mode))
    assert disk_is_missing(tmp_path)
    (tmp_path / "models").mkdir()
    assert not disk_is_missing(tmp_path)
