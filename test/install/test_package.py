import json
import subprocess
import sys
import venv
import zipfile

import pytest

import sightflock
from sightflock.settings import OnboardSettings, Settings


@pytest.mark.slow
def test_wheel_contains_all_package_files(source_copy, tmp_path):
    arguments = ["wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", tmp_path, source_copy]
    subprocess.run([sys.executable, "-m", "pip", *arguments], check=True, capture_output=True)
    [wheel] = tmp_path.glob("*.whl")
    files = [path for path in (source_copy / "src" / "sightflock").rglob("*") if path.is_file()]
    expected = {str(path.relative_to(source_copy / "src")) for path in files}
    assert {f"sightflock/policy/weights/{name}.onnx" for name in ("sight", "dronet")} < expected
    assert expected <= set(zipfile.ZipFile(wheel).namelist())


@pytest.mark.slow
def test_installer_preserves_vendor_torch_opencv_and_numpy(source_copy, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_COMPILE", "false")
    venv.create(tmp_path / "python", with_pip=True)
    python = tmp_path / "python" / "bin" / "python"

    def run_python(*arguments):
        result = subprocess.run([python, *arguments], capture_output=True, text=True, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def list_packages():
        packages = json.loads(run_python("-m", "pip", "list", "--format=json"))
        return {package["name"]: package["version"] for package in packages}

    run_python("-m", "pip", "install", "numpy==1.26.4", "opencv-python==4.10.0.84")
    [site_packages] = (tmp_path / "python").glob("lib/*/site-packages")
    (dist_info := site_packages / "torch-1.10.0+vendor.dist-info").mkdir()
    torch_metadata = "Metadata-Version: 2.1\nName: torch\nVersion: 1.10.0+vendor\n"
    (dist_info / "METADATA").write_text(torch_metadata)
    before = list_packages()
    run_python(source_copy / "scripts" / "install_beside.py")
    after = list_packages()
    assert "torch" in before and before.items() < after.items()
    assert not {"opencv-python-headless", "rosbags"} & set(after)
    script = (
        "import numpy, sightflock, sightflock.cli.doctor, sightflock.ros.launch.descriptions;"
        "print(sightflock.load_policy().step(numpy.full((128, 768), 99, 'uint8')).velocity.size)"
    )
    assert run_python("-c", script) == "3\n"


def test_load_policy_rejects_unavailable_cuda():
    with pytest.raises(sightflock.SightflockError, match="finds no CUDA GPU"):
        sightflock.load_policy("sight", Settings(onboard=OnboardSettings(processor="cuda")))
