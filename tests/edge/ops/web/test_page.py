"""The page in Chromium, and the metrics, against a real service and broker."""

import itertools
import shutil

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.faults.box import Box
from edge.ops.control import ask
from edge.pir.simulator.radio import SimulatedPort
from tests.support.bundles import blob_bundle
from tests.support.clips import blob_frames, write_video
from tests.support.common import wait_for
from tests.support.mosquitto import free_port
from tests.support.pir import simulated_walk

CAMERA = '<img src=x onerror="alert(1)">&a=/'
ROOM = '<b>Zoë\'s \\ "room"</b>'
ZONE = "<i>bed</i>"
PASSWORD = "a long password"


@pytest.fixture
def page():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        phone = browser.new_context(
            viewport={"width": 390, "height": 844},
            has_touch=True,
            http_credentials={"username": "carer", "password": PASSWORD},
        )
        phone.set_default_timeout(60_000)
        yield phone.new_page()
        browser.close()


@pytest.fixture
def box(tmp_path, broker):
    write_video(tmp_path / "clip.mp4", blob_frames(seconds=15))
    camera = {
        "source": "clip.mp4",
        "model": blob_bundle(tmp_path / "blob").folder,
        "rules": ["fall"],
    }
    web = {"port": free_port(), "password": PASSWORD}
    with SimulatedPort() as port:
        tables = {"cameras": {CAMERA: camera}, "pir": {"port": port.path}, "web": web}
        with Box(tmp_path, broker.url, room=ROOM, **tables) as running:
            wait_for(lambda: "READY=1" in running.notified, 60)
            port.play_in_background(simulated_walk(120))
            running.url = f"http://127.0.0.1:{web['port']}/"
            yield running


def test_a_carer_sees_a_fall_and_answers_it(page, box, broker):
    heard, errors, addresses = broker.subscribe(), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: addresses.append(request.url))
    page.goto(box.url)

    page.locator("#verdict", has_text=f"Fall · {ROOM}").wait_for()
    page.locator(".camera canvas[width='320']").wait_for()
    page.locator(".trace polyline.two[points*=',']").wait_for(state="attached")
    assert page.inner_text(".camera h2") == CAMERA
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    check_metrics(page.request.get(f"{box.url}metrics").text())

    fall = page.locator("#incidents li", has_text="Fall")
    fall.get_by_role("button", name="Acknowledge").tap()
    wait_for(lambda: heard.events(type="fall", cause="acknowledged", by="page 127.0.0.1"))
    fall.get_by_text("acknowledged by page").wait_for()
    assert page.locator("main img, main b").count() == 0

    ask(box.state_dir, {"command": "pause", "room": ROOM})
    page.get_by_role("button", name="Resume").tap()
    wait_for(lambda: not box.health()["pauses"])

    check_that_a_denied_topic_is_told_from_denied_alarms(page, box.health())
    check_that_a_hidden_tab_stops_asking(page, addresses)

    box.process.kill()
    page.locator("#verdict", has_text="No connection").wait_for()
    assert not errors
    assert all(address.startswith(box.url) for address in addresses)


def test_a_zone_lands_where_it_is_drawn_whatever_news_arrives(page, box):
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    fall = wait_for(lambda: [each for each in box.health()["incidents"] if each["type"] == "fall"])
    report = script_health(page, box.health() | {"incidents": []})
    page.goto(box.url)
    page.locator(".camera canvas[width='320']").wait_for()

    heights_above_the_picture = set()
    for state, fps in (("ok", 9.9), ("ok", 120.0), ("ended", 0.0)):
        report(cameras={CAMERA: {"room": ROOM, "state": state, "fps": fps}})
        heights_above_the_picture.add(page.locator(".camera .bar").bounding_box()["height"])
    assert len(heights_above_the_picture) == 1

    draw_zone(page, while_dragging=lambda: report(incidents=fall))
    zone = page.evaluate(
        "async (camera) => (await fetch(`api/zones?${new URLSearchParams({camera})}`)).json()",
        CAMERA,
    )[ZONE]
    assert zone["kind"] == "ignore"
    assert np.allclose(zone["points"], [[0.1, 0.2], [0.8, 0.2], [0.5, 0.9]], atol=0.02)
    page.reload()
    page.locator(".label", has_text=ZONE).wait_for()
    assert page.locator("main img, main b, main i").count() == 0
    assert not errors


def script_health(page, health):
    """Answers the page in the box's place, with a function that returns once a change shows."""
    page.route("**/api/health", lambda route: route.fulfill(json=health))
    versions = itertools.count()

    def report(**changes):
        health.update(changes, version=f"script{next(versions)}")
        page.locator("#about", has_text=health["version"]).wait_for()

    return report


def check_that_a_denied_topic_is_told_from_denied_alarms(page, health):
    health |= {"incidents": [], "ok": False, "mqtt": health["mqtt"] | {"problem": "denied"}}
    report = script_health(page, health)
    for queued, verdict in ((0, "Needs attention"), (1, "Alarms cannot be sent")):
        report(outbox=health["outbox"] | {"queued": queued})
        page.locator("#verdict", has_text=verdict).wait_for()
    page.unroute("**/api/health")


def check_that_a_hidden_tab_stops_asking(page, addresses):
    hide = """(hidden) => {
        Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
        document.dispatchEvent(new Event("visibilitychange"));
    }"""

    def quiet():
        before = len(addresses)
        page.wait_for_timeout(1200)  # longer than any pause between requests for health or pictures
        return len(addresses) == before

    page.evaluate(hide, True)
    wait_for(quiet)
    page.evaluate(hide, False)


def draw_zone(page, while_dragging):
    page.get_by_role("button", name="Edit zones").tap()
    view = page.locator(".view")
    size = view.bounding_box()

    def at(x, y):
        return {"x": x * size["width"], "y": y * size["height"]}

    view.tap(position=at(0.3, 0.3))
    view.tap(position=at(0.8, 0.2))
    page.get_by_role("button", name="Save").tap()
    page.get_by_text("needs three corners").wait_for()
    view.tap(position=at(0.5, 0.9))

    page.evaluate("scrollTo(0, 0)")  # where no browser makes up for what grows above the picture
    before = view.bounding_box()
    view.hover(position=at(0.3, 0.3))
    page.mouse.down()
    while_dragging()
    assert view.bounding_box()["y"] > before["y"]
    page.mouse.move(before["x"] + at(0.1, 0.2)["x"], before["y"] + at(0.1, 0.2)["y"])
    page.mouse.up()

    page.get_by_label("Zone name").fill(ZONE)
    page.get_by_label("Kind of zone").select_option("ignore")
    page.get_by_role("button", name="Save").tap()
    page.locator(".editor").wait_for(state="hidden")


def check_metrics(text):
    samples = [each for family in text_string_to_metric_families(text) for each in family.samples]

    def total(name, **labels):
        chosen = [s for s in samples if s.name == name and labels.items() <= s.labels.items()]
        assert chosen, name
        return sum(sample.value for sample in chosen)

    assert total("edgewatch_incidents_open", type="fall") == 1
    assert total("edgewatch_incidents_open", type="no_helmet") == 0
    assert total("edgewatch_alarms_unacknowledged") >= 1
    assert total("edgewatch_camera_frames_total", camera=CAMERA, room=ROOM) > 0
    assert total("edgewatch_pir_samples_total", room=ROOM) > 0
    assert total("process_resident_memory_bytes") > 0
