"""`edgewatch install`, always under --root, and the unit that it writes."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import tomli
from packaging.requirements import Requirement

from edge.cli import main
from edge.config import load_config
from edge.ops import units
from tests.support.common import ROOT

UNIT = "etc/systemd/system/edgewatch.service"
CONFIG = "etc/edgewatch/edgewatch.toml"

needs_systemd = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files to a user")


@pytest.fixture
def root(tmp_path):
    (tmp_path / "image/etc").mkdir(parents=True)
    (tmp_path / "image/etc/hostname").write_text("ward-7\n")
    return tmp_path / "image"


@pytest.fixture
def install(root, capsys):
    def run(*words, status=0):
        assert main(["install", "--root", str(root), *words]) == status
        return "".join(capsys.readouterr())

    return run


def snapshot(root):
    return {path: (path.lstat().st_mtime_ns, path.lstat().st_mode) for path in root.rglob("*")}


def settings_of(unit):
    lines = [line.partition("=") for line in unit.splitlines() if not line.startswith("#")]
    return {key: value for key, _, value in lines}


def write_config(root, text):
    (root / CONFIG).parent.mkdir(exist_ok=True)
    (root / CONFIG).write_text(text)


def test_a_fresh_system_gets_everything_and_a_valid_configuration(root, install):
    install()
    enabled = root / "etc/systemd/system/multi-user.target.wants/edgewatch.service"
    assert str(units.own_command()) in settings_of(enabled.read_text())["ExecStart"]
    assert "ID_MM_DEVICE_IGNORE" in (root / "etc/udev/rules.d/70-edgewatch.rules").read_text()
    assert (root / "usr/local/bin/edgewatch").readlink() == units.own_command()
    assert (root / "var/lib/edgewatch").stat().st_mode & 0o007 == 0
    assert (root / CONFIG).stat().st_mode & 0o777 == 0o640
    assert load_config(root / CONFIG).device == "ward-7"


@needs_systemd
@needs_root
def test_the_user_joins_the_device_groups_and_owns_the_state(root, install):
    write_config(root, 'state_dir = "/srv/watch"\n')
    install()
    (user,) = [line.split(":") for line in (root / "etc/passwd").read_text().splitlines()]
    groups = [line.split(":") for line in (root / "etc/group").read_text().splitlines()]
    assert {name for name, *_, members in groups if members == "edgewatch"} == {
        "dialout",
        "video",
        "render",
    }
    assert (root / "srv/watch").stat().st_uid == int(user[2])
    assert ((root / CONFIG).stat().st_uid, (root / CONFIG).stat().st_gid) == (0, int(user[3]))
    assert settings_of((root / UNIT).read_text())["ReadWritePaths"] == "-/srv/watch"


@needs_systemd
def test_a_second_run_changes_nothing(root, install):
    install()
    before = snapshot(root)
    assert install() == "Nothing to do.\n"
    assert snapshot(root) == before


def test_a_dry_run_names_the_steps_and_takes_none(root, install):
    before = snapshot(root)
    assert f"would write {root / UNIT}" in install("--dry-run")
    assert snapshot(root) == before
    install()
    before = snapshot(root)
    assert f"would remove {root / UNIT}" in install("--undo", "--dry-run")
    assert snapshot(root) == before


@pytest.mark.parametrize("text", ['device = "mine"\n', "", "not even TOML"])
def test_a_configuration_survives_install_and_undo(root, install, text):
    write_config(root, text)
    install()
    assert "Kept" in install("--undo")
    assert (root / CONFIG).read_text() == text


def test_undo_leaves_no_trace_of_an_unused_install(root, install):
    install()
    install("--undo")
    assert not list(root.rglob("*edgewatch*"))
    for accounts in filter(Path.exists, (root / "etc/passwd", root / "etc/group")):
        assert "edgewatch" not in accounts.read_text()
    assert install("--undo") == "Nothing to do.\n"


def test_undo_keeps_unsent_alarms_and_a_command_that_is_not_ours(root, install):
    (root / "usr/local/bin").mkdir(parents=True)
    (root / "usr/local/bin/edgewatch").write_text("mine")
    install()
    (root / "var/lib/edgewatch/outbox").write_text("a fall")
    install("--undo")
    assert (root / "var/lib/edgewatch/outbox").read_text() == "a fall"
    assert (root / "usr/local/bin/edgewatch").read_text() == "mine"
    assert not (root / UNIT).exists()


def test_a_link_cannot_lead_the_install_out_of_its_root(root, install, tmp_path):
    (tmp_path / "outside").mkdir()
    (root / "var").symlink_to(tmp_path / "outside")
    assert "leads out of" in install(status=2)
    assert not list((tmp_path / "outside").iterdir())


def test_code_in_a_home_folder_is_shown_to_the_service(root, install):
    install("--command", "/home/pi/my 100% venv/bin/edgewatch")
    unit = settings_of((root / UNIT).read_text())
    assert unit["BindReadOnlyPaths"] == '"/home/pi/my 100%% venv"'
    assert unit["ExecStart"].startswith('"/home/pi/my 100%% venv/bin/edgewatch" run ')


@pytest.mark.parametrize("command", ["/opt/a\nUser=root/edgewatch", "edgewatch", '/a/"b/c'])
def test_a_path_cannot_break_out_of_its_line(root, install, command):
    install("--command", command, status=2)
    assert not (root / UNIT).exists()


@needs_systemd
def test_systemd_accepts_the_shipped_and_the_installed_unit(root, install):
    write_config(root, 'state_dir = "/mnt/usb disk/state"\n')
    install()
    for unit in (ROOT / "systemd/edgewatch.service", root / UNIT):
        done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
        assert (done.returncode, "edgewatch" in done.stderr) == (0, False), done.stderr


def test_the_unit_restarts_for_ever_and_leaves_devices_visible():
    unit = settings_of(units.service_unit(Path("/opt/e/bin/edgewatch"), Path("/var/lib/edgewatch")))
    assert (unit["Type"], unit["Restart"]) == ("notify", "always")
    assert (unit["StartLimitIntervalSec"], unit["RestartPreventExitStatus"]) == ("0", "2")
    assert not {"PrivateDevices", "DeviceAllow", "ProtectClock", "PrivateTmp"} & set(unit)
    assert "online" not in unit["After"] and "time-sync" not in unit["After"]


@pytest.mark.parametrize(("kernel", "jetson"), [("5.15.148-tegra", True), ("6.6.31-rpi", False)])
def test_on_a_jetson_pip_brings_neither_opencv_nor_numpy_2(kernel, jetson):
    system, project = {"platform_release": kernel}, (ROOT / "pyproject.toml").read_text()
    declared = map(Requirement, tomli.loads(project)["project"]["dependencies"])
    needs = [need for need in declared if not need.marker or need.marker.evaluate(system)]
    assert any("opencv" in need.name for need in needs) != jetson
    assert all("2.0.0" in need.specifier for need in needs if need.name == "numpy") != jetson
