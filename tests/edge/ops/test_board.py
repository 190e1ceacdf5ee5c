from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge.ops import board
from edge.ops.board import read_board
from tests.support.system_files import lay_out

THERMAL, HWMON = "sys/class/thermal", "sys/class/hwmon/hwmon1"


@pytest.fixture(autouse=True)
def no_programs(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))


def rail(number, label, millivolts, milliamps):
    names = (f"in{number}_label", f"in{number}_input", f"curr{number}_input")
    return dict(
        zip([f"{HWMON}/{name}" for name in names], (label, millivolts, milliamps), strict=True)
    )


def test_a_machine_without_sensors_reports_nothing(tmp_path):
    assert read_board(tmp_path) == {}


def test_a_hot_orin_nano(tmp_path):
    files = {
        f"{THERMAL}/thermal_zone0/temp": 99250,
        f"{THERMAL}/thermal_zone1/temp": -256000,
        f"{THERMAL}/thermal_zone2/temp": "",
        f"{THERMAL}/cooling_device0/type": "cpufreq-cpu0",
        f"{THERMAL}/cooling_device0/cur_state": 3,
        f"{THERMAL}/cooling_device1/type": "pwm-fan",
        f"{THERMAL}/cooling_device1/cur_state": 2,
    }
    files |= rail(1, "VDD_IN", 5000, 2400) | rail(2, "VDD_CPU_GPU_CV", 5000, 900)
    assert read_board(lay_out(tmp_path, files)) == {
        "temperature_c": 99.2,
        "throttled": ["cpufreq-cpu0 slowed by heat"],
        "power_w": 12.0,
    }


def test_an_agx_orin_sums_its_rails(tmp_path):
    files = rail(1, "VDD_GPU_SOC", 20000, 500) | rail(2, "VDD_CPU_CV", 20000, 100)
    assert read_board(lay_out(tmp_path, files)) == {"power_w": 12.0}


@pytest.mark.parametrize(
    ("flags", "now"), [("50005", ["under-voltage", "throttled"]), ("50000", [])]
)
def test_a_pi_reports_present_throttling_and_not_past(tmp_path, flags, now):
    lay_out(tmp_path, {"sys/devices/platform/soc/soc:firmware/get_throttled": flags})
    assert read_board(tmp_path) == {"throttled": now}


def test_a_pi_5_is_asked_through_vcgencmd(tmp_path):
    script = """#!/bin/sh
        [ $1 = get_throttled ] && echo throttled=0x80008 && exit
        echo '  VDD_CORE_A current(7)=2.00000000A'
        echo '  VDD_CORE_V volt(15)=0.90000000V'
        echo '     EXT5V_V volt(24)=5.08000000V'
    """
    (lay_out(tmp_path, {"vcgencmd": script}) / "vcgencmd").chmod(0o755)
    assert read_board(tmp_path) == {"throttled": ["soft temperature limit"], "power_w": 1.8}


def test_an_open_page_does_not_start_a_program_each_second(monkeypatch):
    asked = []
    monkeypatch.setattr(board, "_vcgencmd", lambda question: asked.append(question) or "")
    for second in range(-30, 0):
        monkeypatch.setattr(board, "time", SimpleNamespace(monotonic=lambda now=second: now))
        board.recent_board()
    assert asked.count("pmic_read_adc") == 3


def test_any_answer_of_vcgencmd_gives_readings_or_none(tmp_path, monkeypatch):
    pieces = ["throttled=0x", "X_A current(1)=", "X_V volt(2)=", "0.5", "5", "f", "-", ".", "\n"]

    @settings(derandomize=True, deadline=None, database=None, max_examples=100)
    @given(st.lists(st.sampled_from(pieces), max_size=8).map("".join))
    def check(answer):
        monkeypatch.setattr(board, "_vcgencmd", lambda _: answer)
        assert read_board(tmp_path).get("power_w", 1) > 0

    check()
