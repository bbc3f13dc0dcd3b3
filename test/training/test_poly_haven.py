"""`sightflock places`, against a local mock of Poly Haven's documented API."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import cv2
import numpy as np
import pytest

from sightflock.cli.main import main
from sightflock.policy.loading import load_policy_file
from sightflock.sim.rendering.scenes import find_scenes
from sightflock.training.data.poly_haven import list_panoramas

RADIANCE = np.geomspace(0.01, 500, 128, dtype=np.float32)[None, :, None] * np.ones((64, 1, 3), "f")
HDR = cv2.imencode(".hdr", RADIANCE)[1].tobytes()


@pytest.fixture
def server(monkeypatch):
    class ApiHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            assert self.headers["User-Agent"] == "sightflock"
            server.requests.append(self.path)
            body = HDR[: -1 if server.truncated in self.path else None]
            if self.path.startswith("/files/"):
                file = {"url": f"{server.url}/dl{self.path}", "md5": hashlib.md5(HDR).hexdigest()}
                body = json.dumps({"hdri": {"1k": {"hdr": file}}}).encode()
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), ApiHandler) as server:
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_download_reports_checksum_error_and_resumes(server, tmp_path, capsys):
    command, server.truncated = ["places", "--api", server.url, "--out", str(tmp_path)], "ballroom"
    assert main(command) == 2
    assert "download of 'ballroom' failed (MD5 checksum mismatch)" in capsys.readouterr().err
    server.truncated, server.requests = "nothing", []
    assert main(command) == 0 and server.requests[0] == "/files/ballroom"
    splits = {path.name: find_scenes(str(path)) for path in tmp_path.iterdir()}
    counts = {name: len(scenes) for name, scenes in splits.items()}
    assert counts == {"train": 164, "validation": 15, "test": 20}
    intensities = splits["test"][0].load_panorama()[0]
    assert intensities[0] < 30 and 100 < intensities[512] < 130 and intensities[-1] > 250


def test_bundled_weights_use_only_training_split():
    trained_on = load_policy_file("sight").info.training["places"]
    assert trained_on
    assert set(trained_on) <= {name for split, name in list_panoramas() if split == "train"}
