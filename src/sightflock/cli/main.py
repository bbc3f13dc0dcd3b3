"""Run a command and report its errors. A command's module is imported only when it runs."""

import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from sightflock.cli.parser import parse_arguments
from sightflock.utils.errors import SightflockError

_EXTRAS = dict.fromkeys(("torch", "cmaes", "onnx", "trimesh"), "train")
_EXTRAS |= {"mujoco": "bench", "ray": "cluster"}
_REQUIRED_MODULES = {"filelock", "jinja2", "lz4", "mcap", "numba", "PIL", "rosbags", "tqdm"}
_REQUIRED_MODULES |= {"zstandard"}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Return 0 if it finished (PASS or FAIL), 2 on an error, 130 if interrupted."""
    # The arrays are small, and these libraries' idle threads would starve the working ones.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        request = parse_arguments(argv)
        import_module(f"sightflock.cli.{request.command}").run(request)
    except KeyboardInterrupt:
        print("\nsightflock: interrupted", file=sys.stderr)
        return 130
    except SightflockError as error:
        return _report_error(str(error))
    except OSError as error:
        return _report_error(f"{error}: check the path, its permissions and the free disk space")
    except ModuleNotFoundError as error:
        if error.name not in (*_EXTRAS, *_REQUIRED_MODULES):
            raise
        target = f"'.[{_EXTRAS[error.name]}]'" if error.name in _EXTRAS else "."
        return _report_error(f"{error.name} is missing: run pip install {target} in the checkout")
    return 0


def _report_error(message: str) -> int:
    print(f"sightflock: error: {message}", file=sys.stderr)
    return 2
