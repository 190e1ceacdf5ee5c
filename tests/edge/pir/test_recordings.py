from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge.errors import InputError
from edge.pir import tables
from edge.pir.recordings import read_recording, write_recording

VERSION_1 = Path(__file__).parent / "fixtures" / "recording-v1.csv"
COUNTS = [[512, 513, 515], [498, 496, 1870]]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("浴室 1") / "take one.csv"

    def read(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_recording(path)

    return read


def test_version_1_opens_and_is_what_we_write(tmp_path):
    (stretch,) = read_recording(VERSION_1)
    assert (stretch.counts.tolist(), stretch.simulated) == (COUNTS, True)
    write_recording(tmp_path / "a.csv", stretch.counts, simulated=True)
    assert (tmp_path / "a.csv").read_text() == VERSION_1.read_text()
    assert (tmp_path / "a.csv").stat().st_mode & 0o777 == 0o644


@pytest.mark.parametrize(
    "text",
    [
        "512,498\n513,496\n515,1870",
        "\ufeffSensor 1,Sensor 2\r\n512,498\r\n513,496\r\n515,1870\r\n",
        "sep=;\nsensor1;sensor2\n512,0;498,0\n513,0;496,0\n515,0;1 870,0\n;\n;\n",
        '"Bathroom, 3 May",,\n,,\nPIR2,PIR1,\n"498","512",\n496,513,\n\n1870,515,\n',
        "time (s)\tch1\tch2\tnote\n0,00\t512\t498\n0,01\t513\t496\tdoor\n0,02\t515\t1870\n",
        ",links,rechts\n0,512,498\n1,513,496\n2,515,1870\n",
        "t_ms,a0,a1\n500,512,498\n510,513,496\n520,515,1.87E+03\n",
        "time,sensor1,sensor2\ns,,\n0,512,498\n0.01,513,496\n0.02,515,1870\n",
        "Values,\nsensor1,sensor2\n512,498\n513,496\n515,1870\n",
        "512 498\r513 496\r515 1870\r",
    ],
)
def test_csv_as_people_save_it(read, text):
    (stretch,) = read(text)
    np.testing.assert_allclose(stretch.counts, COUNTS, atol=0.01)


def test_a_spreadsheet_keeps_the_mark_of_simulation(read):
    (stretch,) = read('"# edgewatch PIR recording v1 simulated";\nsensor1;sensor2\n1;2\n3;4\n')
    assert stretch.simulated


def test_wide_rows_without_a_header_are_one_series(read):
    (stretch,) = read("\n".join(",".join(map(str, range(at, at + 60))) for at in (100, 160)))
    assert stretch.counts.tolist() == [list(range(100, 220))]


def test_a_time_column_sets_the_rate_and_shows_gaps(read):
    first, second = read("time,value\n0,100\n0.05,150\n0.1,200\n3,300\n3.05,350\n")
    np.testing.assert_allclose(first.counts[0], range(100, 201, 10), atol=0.01)
    assert (second.start_s, second.counts.shape) == (3, (1, 6))


def test_labels_divide_a_recording(read):
    stretches = read("VALUE,LABEL\n500,sit\n501,Sit.\n502,fall\n")
    assert [(each.label, each.counts.shape[1]) for each in stretches] == [("sit", 2), ("fall", 1)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no samples"),
        ("sensor1,sensor2\n", "holds no samples"),
        ("1,2\n3,4\n5,oops\n", "line 3: column 2 holds 'oops'"),
        ("1,2\n3,4\n5\n", "line 3: column 2"),
        ("sensor1,sensor2\nn/a,2\n3,4\n", "line 2: column 1 holds 'n/a'"),
        ("1,2\nnan,4\n5,6\n", "line 2"),
        ("512;498\n513;1.870\n", "line 2.*thousands"),
        ("value\n512,5\n513,5\n", "decimal mark"),
        ("1.65,1.60\n1.66,1.61\n", "volts"),
        ("512,-3\n513,4\n", "no ADC count"),
        ("0,512,498\n1,513,496\n", "name them sensor1 and sensor2"),
        ("time,value\n0,500\n10,501\n20,502\n", "time_ms"),
        ("512,498\n".encode("utf-16"), "CSV UTF-8"),
        ("# edgewatch PIR recording v2\n1,2\n", "format 2.*Upgrade"),
    ],
)
def test_what_cannot_be_read_names_its_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_file_over_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(tables.MAX_BYTES + 1)
    with pytest.raises(InputError, match="limit of 32 MB"):
        read_recording(tmp_path / "big.csv")


PIECES = [*',,;\t\n\n\n" .-\0', "0", "0.01", "512", "1e99", "time", "ms", "label", "value", "é"]
PIECES += ["1:00:01", "1:00:02,5"]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(pieces=st.lists(st.sampled_from(PIECES), max_size=30))
def test_any_text_gives_counts_or_a_message(read, pieces):
    try:
        stretches = read("".join(pieces))
    except InputError as error:
        assert "take one.csv" in str(error)
    else:
        assert all(len(s.counts) in (1, 2) and np.isfinite(s.counts).all() for s in stretches)


@pytest.mark.parametrize("header", ["", "Zeit;Wert\n", ";value\n"])
def test_an_unnamed_time_column_is_no_sensor_and_hides_no_other_rate(read, header):
    def rows(step):
        return header + "".join(f"{n * step:g};{500 + n % 7}\n" for n in range(3000))

    for step in (0.01, 1, 10):
        assert read(rows(step))[0].counts.tolist() == [[500 + n % 7 for n in range(3000)]]
    with pytest.raises(InputError, match="column 1 looks like a time"):
        read(rows(50))


@pytest.mark.parametrize("step", [1, 3])
def test_a_sensor_that_warms_up_is_no_clock(read, step):
    rising = [min(step * n, 500 + n % 7) for n in range(3000)]
    (stretch,) = read("".join(f"{count},512\n" for count in rising))
    assert stretch.counts.tolist() == [rising, [512] * 3000]


def stamped(header, form, rows=range(500)):
    """A sawtooth at 25 Hz, which passes midnight."""
    start = datetime(2026, 5, 3, 23, 59, 50, 400_000)
    return header + "".join(f"{start + timedelta(seconds=n / 25):{form}};{n % 50}\n" for n in rows)


@pytest.mark.parametrize(
    ("header", "form"),
    [
        ("", "%H:%M:%S.%f"),
        ("Zeit;Wert\n", "%d.%m.%Y %H:%M:%S,%f"),
        ("clock;value\n", "%M:%S.%f"),
        ("timestamp;value\n", "%Y-%m-%dT%H:%M:%S.%f+02:00"),
        (";value\n", "%Y-%m-%d %H:%M:%S.%f"),
        ("when;value\n", "%d/%m/%Y %H:%M:%S"),
        ("day;when;value\n", "%m/%d/%Y;%I:%M:%S %p"),
        ("epoch;value\n", "%s"),
        ("timestamp;value\n", "%s,0"),
    ],
)
def test_times_as_text_set_the_rate_and_show_gaps(read, header, form):
    (stretch,) = read(stamped(header, form))
    np.testing.assert_allclose(stretch.counts[0, ::4], np.arange(500) % 50, atol=0.01)
    _, second = read(stamped(header, form, [*range(215), *range(315, 500)]))
    assert second.start_s == pytest.approx(12.6, abs=1)


@pytest.mark.parametrize(
    ("header", "form", "message"),
    [
        ("when;value\n", "%d/%m/%Y %H:%M", "too coarse"),
        ("when;value\n", "%Y%m%dT%H%M%S", "line 2.*expected a time such as"),
        ("", "%H:%M:%S;250", "name them sensor1"),
        ("", "%H:%M:%S.%f -> 512", "column 1 holds"),
    ],
)
def test_times_that_give_no_rate_are_refused(read, header, form, message):
    with pytest.raises(InputError, match=message):
        read(stamped(header, form, range(2000)))


def test_a_date_or_a_time_of_saving_is_no_clock(read):
    (stretch,) = read(stamped("day;saved;value\n", "%d/%m/%Y;12:00:01"))
    assert stretch.counts.shape == (1, 500)


@pytest.mark.parametrize("day", ["2026-05-0{}", "{}.5.2026", "05/0{}/26", "1777{}00000"])
def test_the_days_of_several_takes_are_no_clock(read, day):
    rows = (f"{day.format(take)};{take};512\n" * 200 for take in (1, 2, 3))
    takes = read("day;take;value\n" + "".join(rows))
    assert [take.counts.shape for take in takes] == [(1, 200)] * 3


def test_rows_stamped_as_their_packets_arrived_are_spread_evenly(read):
    rows = (f"12:00:{n // 5 / 10 + n % 5 * 2e-5:09.6f};{n % 50}\n" for n in range(500))
    (stretch,) = read("received;value\n" + "".join(rows))
    np.testing.assert_allclose(stretch.counts[0, ::2], np.arange(500) % 50, atol=0.01)
