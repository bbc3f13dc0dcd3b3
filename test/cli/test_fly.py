import csv
import json
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from sightflock.cli.main import main
from sightflock.sim.rendering.procedural_scenes import generate_field
from sightflock.sim.rendering.scenes import find_scenes
from sightflock.sim.scenario.definition import Scenario, load_scenario

CONFIG = Path(__file__).parents[2] / "config"


@pytest.mark.slow
def test_default_flight_passes_without_torch_or_ros(tmp_path):
    source = (
        "import sys; sys.modules.update(torch=None, rclpy=None, onnx=None, mujoco=None)\n"
        "from sightflock.cli.main import main; sys.exit(main(['fly']))"
    )
    process = subprocess.run(
        [sys.executable, "-c", source], cwd=tmp_path, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    [directory] = (tmp_path / "runs").iterdir()
    assert process.stdout.startswith("PASS") and str(directory / "report.html") in process.stdout
    assert {path.name for path in directory.iterdir()} == {
        "report.html",
        "summary.json",
        "trajectories.csv",
    }
    header, *rows = csv.reader((directory / "trajectories.csv").read_text().splitlines())
    assert header[:6] == ["run", "t", "drone", "x", "y", "z"] and len(rows) == 201 * 9
    position = np.array(rows, float)[:, 3:6].reshape(201, 9, 3)
    distances = np.linalg.norm(position[:, :, None] - position[:, None], axis=-1) + 99 * np.eye(9)
    summary = json.loads((directory / "summary.json").read_text())
    assert summary["verdict"] == "pass"
    assert summary["closest_m"] == pytest.approx(distances.min(), abs=1e-3)


def test_help_does_not_import_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "sightflock", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "fly" in process.stdout and "numpy" not in process.stderr


def test_fly_cycles_scenes_and_applies_settings(tmp_path):
    for name in ("b.PNG", "a.jpg"):
        cv2.imwrite(str(tmp_path / name), generate_field())
    out = tmp_path / "out"
    options = "--policy expert --runs 3 --seed 7 --duration 1 --set Weather.wind_m_s=3 --no-report"
    paths = [
        CONFIG / "long-way.yaml",
        "--config",
        CONFIG / "windy.yaml",
        "--place",
        tmp_path,
        "--out",
        out,
    ]
    assert main(["fly", *options.split(), *map(str, paths)]) == 0
    summary = json.loads((out / "summary.json").read_text())
    assert [(run["seed"], run["place"]) for run in summary["per_run"]] == [
        (7, "a"),
        (8, "b"),
        (9, "a"),
    ]
    assert summary["settings"]["weather"] == {"wind_m_s": 3, "gust_m_s": 1.5}
    assert summary["scenario"]["drones"] == 12 and not (out / "report.html").exists()


def test_fly_rejects_existing_run_directory(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    argv = ["fly", "--policy", "expert", "--duration", "0.2", "--no-report"]
    assert main(argv) == main(argv) == 0
    first, _ = (tmp_path / "runs").iterdir()
    before = (first / "trajectories.csv").read_bytes()
    assert main([*argv, "--seed", "1", "--out", str(first)]) == 2
    assert "never overwritten" in capsys.readouterr().err
    assert (first / "trajectories.csv").read_bytes() == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fly nowhere", "unknown scenario 'nowhere': choose migrate"),
        ("fly --policy psychic", "choose sight, dronet, expert, reynolds"),
        ("fly --policy junk.onnx", "junk.onnx is damaged"),
        ("fly --place moon", "choose field, hall, white"),
        ("fly --place square.png", "100 x 100 pixels, not a panorama"),
        ("fly --place junk.onnx", "not a readable image"),
        ("fly --place cut.jpg", "cut.jpg is damaged"),
        ("fly --place empty", "contains no image"),
        ("fly --drones 501", "500"),
        ("fly --drones 0", "drones is 0"),
        ("fly --duration nan", "finite"),
        ("fly --runs 0", "from 1 to 10000"),
        ("fly --seed -1", "--seed"),
        ("fly --wings 2", "--wings"),
        ("fly --set weather.rain=1", "unknown setting 'weather.rain': choose wind_m_s"),
        ("fly --set wind=1", "section.name=value"),
        ("fly --set airframe.span_m=wide", "airframe.span_m is 'wide'"),
        ("fly --set safety.ceiling_m=4", "ceiling"),
        ("fly --config missing.yaml", "missing.yaml is not a file"),
        ("fly duplicate.yaml", "line 2: drones is given twice"),
        ("fly pasted.yaml", "no-break space"),
        ("fly blank.yaml", "blank.yaml is empty"),
        ("fly --set weather.wind_m_s=", "wind_m_s is empty"),
        ("fly aliases.yaml", "repeat too many values"),
        ("fly deep.yaml", "not readable YAML"),
        ("fly junk.onnx", "not readable YAML"),
        ("up --drones 21", "at most 20"),
        ("train", "--place"),
        ("train --dataset empty", "holds no dataset"),
        ("train --place hall --policy expert", "true positions"),
    ],
)
def test_invalid_input_prints_one_error_and_writes_no_files(
    arguments, message, tmp_path, monkeypatch, capfd
):
    monkeypatch.chdir(tmp_path)
    Path("empty").mkdir()
    Path("junk.onnx").write_bytes(bytes(range(256)))
    Path("duplicate.yaml").write_text("drones: 3\nDrones: 4\n")
    Path("pasted.yaml").write_text("drones:\xa03\nduration_s: 4\n")
    Path("blank.yaml").touch()
    levels = (f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(30))
    Path("aliases.yaml").write_text("a0: &a0 1\n" + "".join(levels))
    Path("deep.yaml").write_text("drones: " + "[" * 3000)
    Path("cut.jpg").write_bytes(cv2.imencode(".jpg", generate_field())[1].tobytes()[:9000])
    cv2.imwrite("square.png", np.zeros((100, 100), np.uint8))
    assert main(arguments.split()) == 2
    [line] = capfd.readouterr().err.splitlines()
    assert line.startswith("sightflock: error: ") and message in line
    assert not Path("runs").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_load_scenario_accepts_windows_encodings(tmp_path, encoding):
    path = tmp_path / "custom.yaml"
    path.write_bytes("# Größe\r\n\r\nDRONES: 4\r\nDuration_s: '7.5'\r\n".encode(encoding))
    assert load_scenario(str(path)) == Scenario(drones=4, duration_s=7.5)


@pytest.mark.parametrize("kind", ["color", "alpha", "16-bit", "large"])
def test_image_formats_decode_to_same_panorama(tmp_path, kind):
    image = {
        "color": cv2.cvtColor(generate_field(), cv2.COLOR_GRAY2BGR),
        "alpha": cv2.cvtColor(generate_field(), cv2.COLOR_GRAY2BGRA),
        "16-bit": generate_field().astype(np.uint16) * 257,
        "large": generate_field().repeat(3, 0).repeat(3, 1),
    }[kind]
    cv2.imwrite(str(tmp_path / "panorama.png"), image)
    np.testing.assert_array_equal(find_scenes(str(tmp_path))[0].load_panorama(), generate_field())


def test_output_path_expands_tilde(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert main(["fly", "--policy=expert", "--duration=0.1", "--no-report", "--out=~/a"]) == 0
    assert (tmp_path / "home/a/summary.json").exists() and not Path("~").exists()


def test_fly_reports_incomplete_forest_crossing(tmp_path, capsys):
    flags = ["--policy", "expert", "--duration", "2", "--no-report", "--out", str(tmp_path / "run")]
    assert main(["fly", "forest", *flags]) == 0
    assert "through the forest without a collision in 0 of 1 run\n" in capsys.readouterr().out
    assert json.loads((tmp_path / "run" / "summary.json").read_text())["crossings"] == 0
