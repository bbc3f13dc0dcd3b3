"""The flight report, rendered in headless Chromium."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from sightflock.evaluation.config import ExperimentConfig
from sightflock.evaluation.experiment import fly_run
from sightflock.evaluation.flight_metrics import compute_run_metrics, evaluate_runs
from sightflock.policy.loading import parse_policy
from sightflock.report.charts import create_distance_plot
from sightflock.report.page import render_report
from sightflock.settings import Settings
from sightflock.sim.rendering.scenes import Scene
from sightflock.sim.scenario.definition import Scenario

MARKUP = '</script><img id="injected" src="x">{{7*7}}' + "long" * 40
OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]

expect.set_options(timeout=60_000)


def simulate_flight(drones=3, duration_s=3.0):
    scenario = Scenario(drones=drones, duration_s=duration_s)
    config = ExperimentConfig(
        "migrate", scenario, Settings(), parse_policy("expert"), (Scene("white"),)
    )
    return config, fly_run(config, 0, recorded_drone=0)


def render_html(config, flight, expert=None):
    expert = expert or flight
    metrics = [
        replace(compute_run_metrics(flight, config.settings), seed=seed)
        for seed in range(config.run_count)
    ]
    result = evaluate_runs(metrics, [compute_run_metrics(expert, config.settings)])
    return render_report(config, result, metrics, flight, expert)


def capture_front_face(page):
    return page.locator(".strip canvas").nth(1).evaluate("canvas => canvas.toDataURL()")


@pytest.fixture(scope="module")
def recorded_run():
    return simulate_flight()


@pytest.fixture(scope="module")
def browser():
    """Yield the system's Chromium, or Playwright's own where there is none."""
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=OFFLINE_FLAGS
        )


@pytest.fixture
def open_report(browser, tmp_path):
    """Yield a function that opens a report. A console error or network request fails the test."""
    page, file, errors, requests = browser.new_page(), tmp_path / "report.html", [], []
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: requests.append(request.url))

    def load_html(html):
        file.write_bytes(html.encode())
        page.goto(file.as_uri())
        return page

    yield load_html
    page.close()
    assert errors == []
    assert [url for url in requests if not url.startswith("data:")] == [file.as_uri()]


@pytest.mark.slow
def test_report_shows_result_and_metrics_first(open_report, recorded_run):
    page = open_report(render_html(*recorded_run))
    assert page.inner_text("body").startswith("PASS")
    for name in ("Collisions", "Splits", "Progress", "Height error"):
        expect(page.locator("#result dt", has_text=name)).to_be_in_viewport()
    assert "arming" not in page.inner_text("body")
    assert "not detections" in page.inner_text("#player")


def test_report_lists_failure_reasons(open_report, recorded_run):
    config, flight = recorded_run
    position_enu_m = flight.position_enu_m.copy()
    position_enu_m[10:20, 0, 1] += 30
    failed = replace(
        flight, position_enu_m=position_enu_m, armed_position_enu_m=np.zeros((1, 3, 3))
    )
    page = open_report(render_html(config, failed, flight))
    text = page.inner_text("#result")
    assert text.startswith("FAIL")
    for expected in ("The run collided", "The flock split", "count from arming to disarming"):
        assert expected in text
    expect(page.locator(".interval")).to_be_visible()


@pytest.mark.slow
def test_playback_updates_strip_and_map_on_keyboard_input(open_report, recorded_run):
    page = open_report(render_html(*recorded_run))
    first_face, first_map = capture_front_face(page), page.inner_html("#drones")
    page.clock.install(time=0)
    page.clock.pause_at(3600)  # Otherwise playback could end before the first assertion.
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#play")).to_have_text("Pause")
    page.clock.run_for(3200)
    page.clock.resume()
    expect(page.locator("#clock")).to_have_text("3.0 s")
    expect(page.locator("#play")).to_have_text("Play")
    assert capture_front_face(page) != first_face
    assert page.inner_html("#drones") != first_map
    page.keyboard.press("Tab")
    page.keyboard.press("Home")
    assert (capture_front_face(page), page.inner_html("#drones")) == (first_face, first_map)


def test_playback_draws_marker_on_neighbor_face(open_report, recorded_run):
    config, flight = recorded_run
    frame = replace(flight.recording.frames[0], neighbors_flu_m=np.array([[0.0, -3.0, 0.0]]))
    page = open_report(
        render_html(config, replace(flight, recording=replace(flight.recording, frames=[frame])))
    )
    colored = page.locator(".strip canvas").evaluate_all(
        """faces => faces.map(face => face.getContext("2d")
            .getImageData(0, 0, face.width, face.height).data
            .some((level, i, rgba) => i % 4 === 0 && level - rgba[i + 2] > 100))"""
    )
    assert colored == [False, False, True, False, False, False]


@pytest.mark.parametrize("frames", [0, 5])
def test_playback_continues_without_camera_frames(open_report, recorded_run, frames):
    config, flight = recorded_run
    recording = replace(flight.recording, frames=flight.recording.frames[:frames])
    page = open_report(render_html(config, replace(flight, recording=recording)))
    page.locator("#seek").press("End")
    expect(page.locator("#clock")).to_have_text("3.0 s")
    assert "No image" in page.inner_text("#player")


def test_report_handles_single_drone_and_minimum_duration(open_report):
    text = open_report(render_html(*simulate_flight(drones=1, duration_s=0.1))).inner_text("body")
    assert "A single drone has no pair distances" in text
    assert not {"nan", "none"} & set(text.lower().split())


def test_report_escapes_user_text_and_fits_narrow_viewport(open_report, recorded_run):
    config, flight = recorded_run
    config = replace(
        config,
        scenario_name=MARKUP,
        policy=replace(config.policy, name=MARKUP + "\udcff"),
        run_count=3,
    )
    page = open_report(render_html(config, replace(flight, scene=MARKUP)))
    page.set_viewport_size({"width": 320, "height": 640})
    assert page.locator("#injected").count() == 0
    for selector in ("#result", "#worst-run", "#runs"):
        assert MARKUP in page.inner_text(selector)
    assert page.evaluate("document.documentElement.scrollWidth") <= 320


@pytest.mark.slow
def test_report_limits_run_table_size(recorded_run):
    config, flight = recorded_run
    html = render_html(replace(config, run_count=10_000), flight)
    assert "The worst 200 of 10,000 runs" in html
    assert len(html) < 1_000_000


def test_downsampling_preserves_single_sample_minimum():
    time_s, closest_m = np.arange(36_001) / 10, np.full(36_001, 2.0)
    closest_m[12_345] = 0.0
    points = create_distance_plot(time_s, [closest_m], 1.0).draw_curve(time_s, closest_m).split()
    assert len(points) < 1500
    assert "34.29,100.0" in points
