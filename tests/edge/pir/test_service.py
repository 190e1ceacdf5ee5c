import os
import shutil
import threading
from contextlib import ExitStack

import pytest

from benchmarks.faults.box import Box
from edge.bundle import BUILT_IN_FOLDER
from edge.config import load_config
from edge.errors import InputError
from edge.pir.classifier import Classifier
from edge.pir.link import Link
from edge.pir.service import PirService
from edge.pir.settings import PirSettings
from edge.pir.simulator.radio import SimulatedPort
from tests.support.bundles import blob_bundle
from tests.support.common import wait_for
from tests.support.pir import simulated_empty_room, simulated_walk


@pytest.fixture
def watch():
    with ExitStack() as cleanup:

        def start(port, **options):
            found = []
            settings = PirSettings(port=port, **options)
            service = PirService(settings, "home", lambda _, finding: found.append(finding))
            service.start()
            cleanup.callback(service.stop)
            return service, found

        yield start


def states(found, kind):
    return [finding.state for finding in found if finding.type == kind]


@pytest.mark.parametrize("wire", ["ascii", "xbee", "xbee-escaped", "xbee-io", "znp"])
def test_a_walk_on_a_serial_port_is_presence(watch, wire):
    with SimulatedPort(wire) as port:
        service, found = watch(port.path, protocol=wire.partition("-")[0])
        port.play_in_background(simulated_walk(600), speed=15)
        wait_for(lambda: states(found, "presence") == ["start"])
        wait_for(lambda: [len(trace) for trace in service.traces()["pir"]] == [600, 600])
        assert service.health()["state"] == "ok"
        assert not service.heartbeat.stalled


def test_a_port_that_is_absent_at_boot_unplugged_and_back_under_another_number(watch, tmp_path):
    name = tmp_path / "by-id"
    service, found = watch(name, protocol="znp", silence_s=1)
    wait_for(lambda: states(found, "fault") == ["start"])
    assert "missing or unplugged" in found[0].detail["reason"]
    for opens in (1, 2):
        with SimulatedPort("znp", link=name) as port:
            port.play_in_background(simulated_empty_room(120), speed=3)
            wait_for(lambda opens=opens: service.health()["link"]["opens"] == opens)
            wait_for(lambda: states(found, "fault")[-1] == "end")
        wait_for(lambda: states(found, "fault")[-1] == "start")
    assert service.health()["link"]["opens"] == 2
    assert states(found, "presence") == []


def test_a_hang_up_closes_the_port_at_once_and_a_second_reader_is_named():
    with SimulatedPort() as port:
        first, second = (Link(PirSettings(port=port.path)) for _ in range(2))
        first.poll(0)
        second.poll(0)
        assert first.problem is None
        assert "in use by another program" in second.problem
    assert first.poll(1) == []
    assert first.problem
    assert first._port is None


def test_bytes_taken_by_a_reader_that_ignores_the_lock_cost_only_a_reopening(monkeypatch):
    with SimulatedPort() as port:
        link, read = Link(PirSettings(port=port.path)), os.read
        link.poll(0)
        port.write(b"1,2\n")
        with monkeypatch.context() as thief:  # it gets in between our select and our read
            thief.setattr(os, "read", lambda *asked: read(*asked)[:0])
            wait_for(lambda: link.poll(1) or link.problem)
        assert "multiple access" in link.problem
        link.poll(2)
        port.write(b"3,4\n")
        assert wait_for(lambda: link.poll(3))[0].samples == [(3, 4)]
        link.close()


def test_a_name_that_udev_no_longer_gives_is_answered_with_those_it_does(tmp_path, monkeypatch):
    monkeypatch.setattr("edge.pir.link.find_serial_ports", lambda: ["/dev/edgewatch/usb-1-2"])
    link = Link(PirSettings(port=tmp_path / "by-id"))
    link.poll(0)
    assert "serial ports present: /dev/edgewatch/usb-1-2" in link.problem


def test_a_file_that_is_no_port_is_not_said_to_be_in_use(tmp_path):
    (tmp_path / "block").mkdir()
    link = Link(PirSettings(port=tmp_path / "block"))
    link.poll(0)
    assert "Is a directory" in link.problem


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("stuck", [False, True])
def test_a_dead_or_stuck_reader_starves_its_heartbeat_and_holds_nobody_up(
    watch, monkeypatch, stuck
):
    failed, freed = threading.Event(), threading.Event()

    def fail(*_):
        failed.set()
        return {"walk": 1.0} if stuck and freed.wait(60) else 1 / 0

    monkeypatch.setattr(Classifier, "scores", fail)
    with SimulatedPort() as port:
        service, _ = watch(port.path)
        port.play_in_background(simulated_walk(60), speed=15)
        wait_for(failed.is_set)
        monkeypatch.setattr(service.heartbeat, "_limit_s", 0.2)
        assert service.health()["nodes"] and service.traces()
        wait_for(lambda: service.heartbeat.stalled and service._thread.is_alive() == stuck)
        assert service.health()["state"] == "fault"
        freed.set()


def test_a_models_folder_is_found_beside_the_configuration(tmp_path):
    shutil.copytree(BUILT_IN_FOLDER / "pir", tmp_path / "bath" / "bundle")
    box = Box(tmp_path, "mqtt://127.0.0.1", pir={"port": "unused", "model": "bath/bundle"})
    assert "fall" in Classifier(load_config(box.config).pir.model).classes


def test_the_wrong_protocol_is_named():
    with SimulatedPort() as port:
        link = Link(PirSettings(port=port.path, protocol="xbee"))
        link.poll(0)
        port.write(b"512,498\n")
        wait_for(lambda: link.poll(5) or "check protocol and baud" in link.hint)
        link.close()


def test_a_detector_is_refused_as_the_model(watch, tmp_path):
    with pytest.raises(InputError, match="no PIR activity model"):
        watch("unused", model=str(blob_bundle(tmp_path).folder))
