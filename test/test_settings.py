"""YAML parsing and validation of settings, scenarios and gains."""

import re
from pathlib import Path

import pytest
import yaml

from sightflock import SightflockError
from sightflock.camera.calibration import read_calibrations
from sightflock.flocking.resilient import Gains
from sightflock.settings import Settings, load_settings, validate_section
from sightflock.sim.scenario.definition import SCENARIOS, load_scenario
from sightflock.sim.scenario.fault_injection import Failure, parse_failure
from sightflock.utils.files import read_yaml

ROOT = Path(__file__).parents[1]


@pytest.fixture
def write_yaml(tmp_path):
    def write_file(text, encoding="utf-8"):
        (tmp_path / "input.yaml").write_text(text, encoding)
        return tmp_path / "input.yaml"

    return write_file


def read_scenario(path):
    return load_scenario(str(path))


def read_gains(path):
    return validate_section(Gains, read_yaml(path), str(path))


@pytest.mark.parametrize(
    ("header", "encoding"),
    [("", "utf-16"), ("%YAML 1.1\n---\n", "utf-8-sig"), ("%YAML:1.0\n---\n", "utf-8")],
)
def test_leading_zeros_are_decimal(write_yaml, header, encoding):
    text = "safety: {ceiling_m: 010}\nsite: {drones: [007, 008, 010], pads_m: {010: [1, 2]}}"
    settings = load_settings(write_yaml(header + text, encoding), ["safety.fault_hold_s=011"])
    assert (settings.safety.ceiling_m, settings.safety.fault_hold_s) == (10, 11)
    assert (settings.site.drones, settings.site.pads_m) == ((7, 8, 10), {10: (1, 2)})


@pytest.mark.parametrize("value", ["off", "on", "no", "true", "False", "0:01"])
@pytest.mark.parametrize(
    ("read_file", "template", "key"),
    [
        (load_settings, "safety: {keep_out_m: VALUE}", "safety.keep_out_m"),
        (load_settings, "safety: {fence_east_m: [VALUE, 5]}", "safety.fence_east_m"),
        (load_settings, "site: {drones: [5, VALUE]}", "site.drones"),
        (load_settings, "site: {pads_m: {0: [VALUE, 2]}}", "site.pads_m"),
        (load_settings, "site: {pads_m: {VALUE : [1, 2]}}", "site.pads_m"),
        (load_settings, "rig: {cameras: {a: {rpy_deg: [0, VALUE, 0]}}}", "cameras.a.rpy_deg"),
        (load_settings, "network: {address: VALUE}", "network.address"),
        (read_scenario, "drones: VALUE", "drones"),
        (read_scenario, "tour: {waypoints_enu_m: [[0, 0, VALUE]]}", "tour.waypoints_enu_m"),
        (read_scenario, "failures: [{when: VALUE}]", "failures.0.when"),
        (read_gains, "{world: thesis, trust_m_s: VALUE}", "trust_m_s"),
    ],
)
def test_booleans_and_base_60_are_not_numbers(write_yaml, read_file, template, key, value):
    with pytest.raises(SightflockError, match=re.escape(key)):
        read_file(write_yaml(template.replace("VALUE", value)))


def test_override_rejects_boolean_as_number():
    with pytest.raises(SightflockError, match=r"--set: safety.floor_m is False: .*not a boolean"):
        load_settings(None, ["safety.floor_m=false"])


def test_calibration_rejects_boolean_as_number(write_yaml):
    lens = "camera_model: pinhole, distortion_model: none, resolution: [64, 64]"
    with pytest.raises(SightflockError, match="not a valid calibration"):
        read_calibrations(write_yaml(f"cam0: {{{lens}, intrinsics: [true, 32, 32, 32]}}"))


@pytest.mark.parametrize(
    ("text", "expected"), [("yes", True), ("No", False), ("ON", True), ("off", False)]
)
def test_boolean_setting_accepts_yaml_1_1_spellings(write_yaml, text, expected):
    assert load_settings(write_yaml(f"mocap: {{feed_px4: {text}}}")).mocap.feed_px4 is expected
    assert load_settings(None, [f"obstacles.avoid={text}"]).obstacles.avoid is expected


def test_numbers_may_be_text_or_have_an_exponent():
    assert load_settings(None, ["radio.loss=1e-3"]).radio.loss == 0.001
    assert parse_failure("blind:2:7.5") == Failure(kind="blind", drones=2, when=7.5)


@pytest.mark.parametrize(
    "entry", ["drones: [1, 2, 1]", "drones: [8, '08']", "pads_m: {1: [0, 0], 01: [3, 0]}"]
)
def test_duplicate_drone_numbers_are_rejected(write_yaml, entry):
    with pytest.raises(SightflockError, match=r"site\.\w+: .*drone number is given twice"):
        load_settings(write_yaml(f"site: {{{entry}}}"))


@pytest.mark.parametrize("read_file", [load_settings, read_scenario, read_gains])
@pytest.mark.parametrize("text", ["", "\ufeff\r\n", "# drones: 3\n", "---\n"])
def test_file_without_values_is_rejected(write_yaml, read_file, text):
    with pytest.raises(SightflockError, match=r"input\.yaml is empty"):
        read_file(write_yaml(text))


def test_merge_key_is_overridden_case_insensitively(write_yaml):
    text = """rig:
      cameras:
        front: &front {Device: /dev/video0, ENTRY: cam0}
        back: &back {entry: cam1, <<: *front}
        top: {<<: [*back, *front], DEVICE: /dev/video2}
    """
    cameras = load_settings(write_yaml(text)).rig.cameras.values()
    expected = [("/dev/video0", "cam0"), ("/dev/video0", "cam1"), ("/dev/video2", "cam1")]
    assert [(camera.device, camera.entry) for camera in cameras] == expected


@pytest.mark.filterwarnings("error")
def test_alias_refers_to_latest_anchor(write_yaml):
    assert read_yaml(write_yaml("{a: &x 1, b: &x 2, c: *x}"))["c"] == 2


MERGE_BOMB = "a0: &a0 {x: 1}\n" + "".join(
    f"a{level + 1}: &a{level + 1} {{<<: [*a{level}, *a{level}]}}\n" for level in range(40)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: &a {x: 1}\nb: {<<: *a, y: 1, Y: 2}", "line 2: y is given twice"),
        ("a: {<<: {x: 1, X: 2}}", "x is given twice"),
        ("a: {<<: 1}", "line 1: expected a mapping"),
        ("[a]: 1", "line 1: expected a scalar"),
        ("a: !!python/name:builtins.len", "line 1: could not determine a constructor"),
        ("a: !!bool maybe", "not readable YAML"),
        ("a: &a [*a]", "not readable YAML"),
        ("drones:\xa03\nduration_s: 4\n", "no-break space"),
        pytest.param(MERGE_BOMB, "repeat too many values", id="merge-bomb"),
        pytest.param("#" * 70_000, "exceeds 64 KiB", id="oversized"),
    ],
)
def test_invalid_yaml_is_rejected(write_yaml, text, message):
    with pytest.raises(SightflockError, match=message):
        read_yaml(write_yaml(text))


def test_pyyaml_output_is_read_unchanged(write_yaml):
    settings = load_settings(ROOT / "config" / "onboard.yaml", ["radio.loss=1e-7"])
    models = [(load_settings, Settings()), (load_settings, settings)]
    for read_file, model in models + [(read_scenario, model) for model in SCENARIOS.values()]:
        assert read_file(write_yaml(yaml.safe_dump(model.model_dump(mode="json")))) == model
    weights = (ROOT / "src" / "sightflock" / "policy" / "weights").glob("*.yaml")
    for path in [ROOT / "test" / "formats" / "1" / "gains.yaml", *weights]:
        assert read_gains(path) == Gains(**yaml.safe_load(path.read_text()))
