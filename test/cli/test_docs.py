"""Run each page's commands with minimal durations, and check their output files and the links."""

import csv
import json
import re
import shlex
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml

import sightflock
from bag_writer import generate_messages, write_bag
from sightflock.cli.main import main
from sightflock.cli.parser import parse_arguments
from sightflock.ros.launch.sitl_runner import SitlRunner
from sightflock.sim.rendering.procedural_scenes import generate_field
from sightflock.training.dagger import graph_task
from sightflock.training.tuning import cmaes_tuner
from sightflock.utils.files import create_output_directory

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}
SHORT_RUN_FLAGS = {
    "fly": "--duration 0.2 --runs 2",
    "study": "--duration 0.2 --runs 1",
    "train": "--steps 1 --rounds 1",
}
# These need a running drone, a server or a user's package. Their own tests run them.
PARSED_ONLY = ("order", "doctor", "places", "bench")
EXAMPLE_RUN_DIRECTORY = "runs/20270105-120000-train"


def extract_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text(), re.DOTALL)


def extract_commands(page):
    lines = (
        line.strip() for block in extract_code_blocks(page, "sh") for line in block.splitlines()
    )
    return [shlex.split(line, comments=True)[1:] for line in lines if line[:11] == "sightflock "]


def write_example_files(page):
    """Write each YAML block whose first line is a comment such as `# corner.yaml` to that file."""
    for block in extract_code_blocks(page, "yaml"):
        if match := re.match(r"# ([\w-]+\.yaml)\n", block):
            Path(match[1]).write_text(block)


def read_csv_rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def read_documented_drone_count(scenario):
    """Return `drones` from a scenario file, or from the scenario table in flying.md."""
    if Path(scenario).is_file():
        return yaml.safe_load(Path(scenario).read_text())["drones"]
    row_pattern = rf"^\| `{scenario}`[^|]*\| (\d+) \|"
    return int(re.search(row_pattern, PAGES["flying.md"].read_text(), re.MULTILINE)[1])


def assert_report_contains(directory, expected_text):
    report = (directory / "report.html").read_text()
    assert expected_text in report
    assert "<svg" in report


def assert_image_has_content(path):
    assert cv2.imread(str(path)).std() > 1


def check_flight_output(request, directory):
    summary = json.loads((directory / "summary.json").read_text())
    drone_count = request.drone_count or read_documented_drone_count(request.scenario)
    assert summary["policy"] == request.policy
    assert summary["scenario_name"] == Path(request.scenario).stem
    assert summary["scenario"]["drones"] == drone_count
    assert summary["runs"] == request.run_count
    assert [run["seed"] - request.seed for run in summary["per_run"]] == [*range(request.run_count)]
    for metrics in (summary, *summary["per_run"]):
        assert np.isfinite([metrics["progress_m"], metrics["height_error_m"]]).all()
        assert drone_count == 1 or 1 < metrics["closest_m"] < 7
    for section, key, value in (re.split("[.=]", text, maxsplit=2) for text in request.overrides):
        expected, actual = yaml.safe_load(value), summary["settings"][section][key]
        assert actual == expected or actual == str(Path(value).absolute())
    rows = read_csv_rows(directory / "trajectories.csv")
    assert len({(row["run"], row["drone"]) for row in rows}) == request.run_count * drone_count
    assert all(float(row["z"]) > 0 for row in rows if row["t"] == "0.0")
    if not request.no_report:
        assert_report_contains(directory, f"<h1>{summary['verdict'].upper()}</h1>")


def check_study_output(request, directory):
    rows = read_csv_rows(directory / "results.csv")
    assert rows
    assert all(0 < float(row["closest_m"]) < np.inf for row in rows)
    if request.study != "envelope":
        policies = {row["policy" if request.study == "vision" else "controller"] for row in rows}
        assert policies == set(request.policies or policies)
    if request.study == "robustness":
        assert len(read_csv_rows(directory / "episodes.csv")) == len(rows) * request.run_count
    assert_report_contains(directory, "<table")


def check_training_output(request, directory):
    """Check that the trained policy loads in the command or function that uses its kind."""
    assert json.loads((directory / "training.json").read_text())["history"]
    assert (directory / "report.html").is_file()
    [policy_path] = [*directory.glob("policy.onnx"), *directory.glob("gains.yaml")]
    short_flags = ["--duration", "0.1", "--runs", "1"]
    if request.network == "obstacles":
        flags = ["--set", f"obstacles.network={policy_path}", "--drones", "1", "--no-report"]
        assert main(["fly", "forest", *flags, *short_flags]) == 0
    elif request.network in ("graph", "rule", "resilient"):
        flags = ["--world", request.environment or "quadrotor", "--policy", str(policy_path)]
        assert main(["study", "robustness", "--fail", "lost", *flags, *short_flags]) == 0
    else:
        decision = sightflock.load_policy(policy_path).step(cv2.imread("strip.png")[..., 0].copy())
        assert np.isfinite(decision.velocity).all()


def check_dataset_output(request, directory):
    if request.action == "inspect":
        if any(list(path.rglob("dataset.json")) for path in request.paths):
            assert_image_has_content(directory / "contact-sheet.png")
    elif request.action != "verify":
        shard_paths = list(directory.rglob("shard-*.npz"))
        assert shard_paths
        for path in shard_paths:
            assert path.with_name("dataset.json").is_file()
            with np.load(path) as shard:
                assert shard["strip"].shape == (len(shard["time_s"]), 128, 768)
                assert np.isfinite(shard["velocity_flu_m_s"]).all()
                assert np.isfinite(shard["neighbours_flu_m"]).any()


def check_replay_output(_request, directory):
    rows = read_csv_rows(directory / "commands.csv")
    assert len(rows) > 1
    assert np.isfinite([float(value) for value in rows[-1].values()]).all()
    assert_report_contains(directory, "time (s)")


def check_attribution_output(_request, directory):
    assert_image_has_content(directory / "attribution.png")


OUTPUT_CHECKS = {
    "fly": check_flight_output,
    "study": check_study_output,
    "train": check_training_output,
    "dataset": check_dataset_output,
    "replay": check_replay_output,
    "explain": check_attribution_output,
}


def run_and_check_command(argv):
    request, previous_directories = parse_arguments(argv), set(Path().glob("runs/*"))
    assert main(argv) == 0, argv
    new_directory = max(set(Path().glob("runs/*")) - previous_directories, default=None)
    directory = getattr(request, "resume", None) or getattr(request, "output_directory", None)
    OUTPUT_CHECKS[argv[0]](request, directory or new_directory)


@pytest.fixture
def example_workspace(tmp_path, monkeypatch, short_rollouts):
    """Create the input files that the pages assume, and reduce the validation sets of training."""
    monkeypatch.setattr(graph_task, "_VALIDATION_EPISODES", 2)
    monkeypatch.setattr(cmaes_tuner, "_POPULATION_SIZE", 4)
    monkeypatch.setattr(cmaes_tuner, "_VALIDATION_BATCHES", 1)
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "config", "config")
    for directory in map(Path, ("photos", "places/train")):
        directory.mkdir(parents=True)
        cv2.imwrite(str(directory / "a.jpg"), generate_field())
    cv2.imwrite("strip.png", cv2.resize(generate_field(), (768, 128)))
    Path("lab.yaml").write_text("{}")


@pytest.mark.slow
@pytest.mark.usefixtures("example_workspace")
@pytest.mark.parametrize("page", [page for page in PAGES if extract_commands(page)])
def test_documented_commands_write_expected_output(page):
    write_example_files(page)
    training_directory = None
    for argv in extract_commands(page):
        argv = [token.replace(EXAMPLE_RUN_DIRECTORY, str(training_directory)) for token in argv]
        request = parse_arguments(argv)
        if "hall.mcap" in argv:
            bag_path = write_bag(Path("lone"), generate_messages(cameras=(0,), tracked=()))
            next(bag_path.glob("*.mcap")).rename("hall.mcap")
        if argv[0] == "up":  # A flight of nodes takes minutes, and the other tests fly them.
            SitlRunner.from_request(request, dataset=request.expert)
            if request.bag:
                write_bag(
                    create_output_directory(request.output_directory, "up") / "bags",
                    generate_messages(cameras=(0,)),
                )
        elif argv[0] not in PARSED_ONLY and page != "extending.md":
            flags = "" if "--resume" in argv else SHORT_RUN_FLAGS.get(argv[0], "")
            if flags and argv[0] == "train":
                training_directory = f"trained-{len(list(Path().iterdir()))}"
                flags += f" --out {training_directory}"
            run_and_check_command([*argv, *flags.split()])


def test_python_example_returns_velocity():
    [example], namespace = extract_code_blocks("sight.md", "python"), {}
    exec(example, namespace)
    decision = namespace["decision"]
    assert decision.velocity.shape == (3,)
    assert np.isfinite(decision.velocity).all()
    assert decision.neighbours.shape == decision.obstacles.shape == (0, 3)  # The strip is uniform.


@pytest.mark.parametrize("page", PAGES)
def test_hyperlinks_resolve_to_files_and_anchors(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        target = PAGES[page].parent / (name or page)
        assert target.is_file()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in headings]
