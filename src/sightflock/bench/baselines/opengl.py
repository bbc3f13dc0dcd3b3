"""MuJoCo with a headless OpenGL context."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sightflock.utils.errors import SightflockError


@contextmanager
def _wrap_opengl_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The exception type varies by backend, even AttributeError.
        if isinstance(error, ModuleNotFoundError) and error.name == "mujoco":
            raise
        cause = " ".join(str(error).split())
        raise SightflockError(
            f"MuJoCo has no usable OpenGL with MUJOCO_GL={os.environ.get('MUJOCO_GL', '')} "
            f"({cause}): run apt install libegl1 libopengl0 libgl1-mesa-dri and unset MUJOCO_GL, "
            "or apt install libosmesa6 and set MUJOCO_GL=osmesa"
        ) from error


def import_mujoco() -> Any:
    """Import MuJoCo, after setting the variables that it and Mesa read once at load time."""
    if sys.platform == "linux":
        os.environ.setdefault("MUJOCO_GL", "egl")
    # On faces this small, Mesa's rasterizer threads gain nothing per CPU second.
    os.environ.setdefault("LP_NUM_THREADS", "0")
    with _wrap_opengl_errors():
        import mujoco
    return mujoco


@contextmanager
def open_render_context(model: Any) -> Iterator[Any]:
    """Yield a current `MjrContext` that renders into the model's offscreen buffer."""
    mujoco, size = import_mujoco(), model.vis.global_
    with _wrap_opengl_errors():
        opengl = mujoco.GLContext(size.offwidth, size.offheight)
        opengl.make_current()
        context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, context)
    try:
        yield context
    finally:
        context.free()
        opengl.free()


def get_driver_name() -> str:
    """Return the current context's GL renderer, since GPU work would not count as CPU time."""
    from OpenGL import GL

    return str(GL.glGetString(GL.GL_RENDERER).decode())
