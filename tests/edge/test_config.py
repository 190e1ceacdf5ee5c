import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge.config import load_config
from edge.config_files import MAX_FILE_BYTES
from edge.errors import InputError
from tests.support.common import edgewatch

SMALLEST = """\
device = "room-12"
state_dir = "state"

[mqtt]
url = "mqtt://127.0.0.1:1883"

[cameras.bedroom]
source = "rtsp://127.0.0.1/stream"
model = "fall"
rules = ["fall"]

[pir]
port = "/dev/serial/by-id/usb-coordinator"
protocol = "ascii"
"""


def write(folder, text, name="edgewatch.toml", **options):
    (folder / name).write_text(text, **{"encoding": "utf-8"} | options)
    return folder / name


def test_the_smallest_file_gets_safe_defaults(tmp_path):
    config = load_config(write(tmp_path, SMALLEST))
    assert config.room_of("bedroom") == "room-12"
    assert config.state_dir == tmp_path / "state"
    assert not config.evidence.snapshots and not config.evidence.clips


def test_a_file_from_windows_reads_the_same(tmp_path):
    windows = write(tmp_path, SMALLEST, "windows.toml", encoding="utf-8-sig", newline="\r\n")
    assert load_config(windows) == load_config(write(tmp_path, SMALLEST))


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("source =", "sorce =", 'cameras.bedroom.sorce: unknown key; did you mean "source"?'),
        ("[cameras.", "[camera.", 'camera: unknown key; did you mean "cameras"?'),
        ('["fall"]', '["falls"]', 'did you mean "fall"?'),
        ('["fall"]', '"fall"', "cameras.bedroom.rules: expected a list"),
        ('"ascii"', '"zigbee"', "pir.protocol: expected 'ascii', 'xbee' or 'znp', got 'zigbee'"),
        ('device = "room-12"', "", "device: missing; expected this box's name"),
        ('"room-12"', "12", "device: expected text"),
        ('"room-12"', "room-12", 'device: expected text in "quotes"'),
        ('"room-12"', "\u201croom-12\u201d", "device: expected straight quotes"),
        ("[pir]", 'device = "x"\n[pir]', "it belongs at the top of the file"),
        ("[pir]", "max_fps = 0\n[pir]", "max_fps: expected greater than or equal to 1, got 0"),
        ("[pir]", "fall.confirm = 1\n[pir]", 'did you mean "confirm_s"?'),
        ("[pir]", "zones.bed.pionts = []\n[pir]", 'did you mean "points"?'),
        ("rtsp:", "rtps:", "cameras.bedroom.source: expected a URL of rtsp"),
        ('model = "fall"\nrules = ["fall"]', 'rules = ["gestures"]', "gestures has no built-in"),
        ("[mqtt]", 'extends = "edgewatch.toml"\n[mqtt]', "no circle"),
        ("[mqtt]", "x = " + "[" * 5000 + "\n[mqtt]", "nested too deeply"),
        ("[pir]", f"[pir.{'a.' * 900}a]\n{'a.' * 900}a = 1\n[pir]", "nested too deeply"),
        ('"room-12"', "9" * 5000, "a number that is too long"),
        ('"room-12"', "0x" + "9" * 5000, "a number that is too long"),
        ("rtsp://", "a:" * 100_000, "at most 4096 characters"),
        ("bedroom]", "K\xfcche]", 'needs quotes: [cameras."living room"]'),
        ("bedroom]", "\u5367\u5ba4]", 'needs quotes: [cameras."living room"]'),
        ("rtsp://", "rtsp://me:p\\ss@", "source: expected 'single quotes'"),
        ("[pir]", "zones.bed.points = [[0,1, 0,2]]\n[pir]", "points[0]: expected at most 2 items"),
        ("[pir]", '"\\u001b[2J" = 1\n[pir]', "\\x1b[2J': unknown key"),
        ('"state"', '"\\u0000"', "state_dir: expected a path without"),
        ("[mqtt]", "#" * MAX_FILE_BYTES, "larger than the limit"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_names_the_file_the_key_and_what_was_expected(tmp_path, old, new, said):
    path = write(tmp_path, SMALLEST.replace(old, new))
    with pytest.raises(InputError) as raised:
        load_config(path)
    assert str(raised.value).startswith(f"{path}: ")
    assert said in str(raised.value)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("rtsp://", "rtps://admin:hunter 2@"),
        ("rtsp://", "admin:hunter2@"),
        ("rtsp://", "rtsp:/admin:hunter2@"),
        ("[mqtt]", '[[mqtt]]\npassword = "hunter2"'),
        ("mqtt://", "mqt://admin:hunter2@"),
        ("[mqtt]", "[mqtt]\npassword = hunter2"),
        ("[mqtt]", '[mqtt]\npassword = ["hunter2"]'),
        ("[mqtt]", '[mqtt]\npasword = "hunter2"'),
    ],
)
def test_a_mistake_never_shows_a_password(tmp_path, old, new):
    with pytest.raises(InputError) as raised:
        load_config(write(tmp_path, SMALLEST.replace(old, new)))
    assert "hunter" not in str(raised.value)


def test_run_exits_with_status_2_before_anything_starts(tmp_path):
    path = write(tmp_path, SMALLEST, encoding="utf-16")
    assert "save it as UTF-8" in edgewatch("run", "--config", path, status=2).stderr
    assert not (tmp_path / "state").exists()


def test_a_room_overrides_its_template_key_by_key(tmp_path):
    write(
        tmp_path, SMALLEST + '[cameras.hall]\nsource = 0\nrules = ["fall", "helmet"]', "site.toml"
    )
    room = 'extends = "site.toml"\ndevice = "room-13"\ncameras.bedroom.enabled = false\n'
    config = load_config(write(tmp_path, room + "cameras.hall.rotate = 90"))
    assert (config.device, list(config.cameras)) == ("room-13", ["hall"])
    hall = config.cameras["hall"]
    assert (hall.address.location, hall.rotate) == ("/dev/video0", 90)
    assert hall.models == ["fall", "helmet"]


TYPED, PASTED = "K\xfcche", "Ku\u0308che"  # as a Mac's file names spell it


@pytest.mark.parametrize(("first", "other"), [(TYPED, PASTED), (PASTED, TYPED), ("a", "a ")])
def test_rooms_that_look_the_same_are_one_and_keep_their_first_spelling(tmp_path, first, other):
    text = SMALLEST.replace("[pir]", f'room = "{first}"\n[pir]\nroom = "{other}"')
    nodes = (
        f'nodes.a = {{address = "1", room = "{other}"}}\nnodes.b = {{address = "2", room = "b"}}'
    )
    config = load_config(write(tmp_path, text + nodes))
    assert config.room_of("bedroom") == config.pir.room == first
    assert [node.room for node in config.pir.nodes.values()] == [first, "b"]

    config = load_config(write(tmp_path, text.replace("room-12", other)))
    assert config.device == config.room_of("bedroom") == other


def test_a_camera_and_its_zone_are_overridden_under_either_spelling(tmp_path):
    zone = f'zones."{PASTED}" = {{kind = "rest", points = [[0, 0], [1, 0], [1, 1]]}}'
    write(tmp_path, SMALLEST + f'[cameras."{PASTED}"]\nsource = 0\n{zone}', "site.toml")
    room = f'extends = "site.toml"\n[cameras."{TYPED}"]\nzones."{TYPED}".kind = "ignore"'
    cameras = load_config(write(tmp_path, room)).cameras
    assert list(cameras) == ["bedroom", PASTED]
    assert {name: zone.kind for name, zone in cameras[PASTED].zones.items()} == {PASTED: "ignore"}
    with pytest.raises(InputError, match=r"edgewatch\.toml: cameras\..*kind: expected"):
        load_config(write(tmp_path, room.replace("ignore", "ignored")))


def test_a_mistake_in_a_template_names_the_template(tmp_path):
    template = write(tmp_path, SMALLEST.replace("protocol", "protocl"), "site.toml")
    with pytest.raises(InputError, match=f"{template}: pir.protocl"):
        load_config(write(tmp_path, 'extends = "site.toml"'))


VALUES = ["1", "-1.5", "nan", "true", '""', '"~nobody-here/x"', '"\\u0000"', "[]", "[[1]]", "{}"]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.data())
def test_any_edit_gives_a_configuration_or_a_message(tmp_path_factory, data):
    lines = SMALLEST.splitlines()
    at = data.draw(st.integers(0, len(lines) - 1))
    key = lines[at].partition("=")[0]
    lines[at] = data.draw(st.text(max_size=20) | st.sampled_from([f"{key}={v}" for v in VALUES]))
    path = write(tmp_path_factory.getbasetemp(), "\n".join(lines))
    try:
        assert load_config(path).device
    except InputError as error:
        assert str(path) in str(error)
