"""The rendering baseline: the same strips, rendered by MuJoCo."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from sightflock.bench.baselines.mujoco_model import build_flock_model
from sightflock.bench.baselines.opengl import import_mujoco, open_render_context
from sightflock.geometry.cubemap import FACE_AXES, FACE_PX, FACES, STRIP_SHAPE
from sightflock.sim.rendering.renderer import Skybox
from sightflock.utils.arrays import Floats, Mask, Pixels

mujoco = import_mujoco()

_CULLED_GROUP = 5


class MujocoRenderer:
    """Reads back one face at a time, which on Mesa is faster than many viewports in one buffer."""

    def __init__(self, model: Any, context: Any) -> None:
        self._model, self._context, self._data = model, context, mujoco.MjData(model)
        self._scene, self._options = mujoco.MjvScene(model, model.ngeom), mujoco.MjvOption()
        for flag in ("SHADOW", "REFLECTION", "HAZE"):
            self._scene.flags[getattr(mujoco.mjtRndFlag, f"mjRND_{flag}")] = False
        self._options.geomgroup[_CULLED_GROUP] = False
        self._camera = mujoco.MjvCamera()
        self._camera.type = mujoco.mjtCamera.mjCAMERA_FIXED
        self._geom_drone_ids = model.body_mocapid[model.geom_bodyid]
        self._bound_m = np.max(np.linalg.norm(model.geom_pos, axis=1) + model.geom_rbound)
        self._viewport = mujoco.MjrRect(0, 0, FACE_PX, FACE_PX)
        self.samples: int = context.offSamples

    def render(self, position_enu_m: Floats, attitude: Floats) -> Pixels:
        """Return the strips, (drones, 128, 768)."""
        model, data = self._model, self._data
        data.mocap_pos[:] = position_enu_m
        for quaternion, matrix in zip(data.mocap_quat, attitude.astype(float), strict=True):
            mujoco.mju_mat2Quat(quaternion, matrix.ravel())
        mujoco.mj_kinematics(model, data)
        mujoco.mj_camlight(model, data)
        visible = self._compute_visibility(position_enu_m, attitude)[:, self._geom_drone_ids]
        groups, categories = np.where(visible, 0, _CULLED_GROUP), mujoco.mjtCatBit.mjCAT_ALL
        faces = np.empty((len(groups), FACE_PX, FACE_PX, 3), np.uint8)
        for camera, rgb in enumerate(faces):
            model.geom_group[:], self._camera.fixedcamid = groups[camera], camera
            mujoco.mjv_updateScene(
                model, data, self._options, None, self._camera, categories, self._scene
            )
            mujoco.mjr_render(self._viewport, self._scene, self._context)
            mujoco.mjr_readPixels(rgb, None, self._viewport, self._context)
        upright = faces[:, ::-1, :, 0].reshape(-1, len(FACES), FACE_PX, FACE_PX)
        return upright.swapaxes(1, 2).reshape(-1, *STRIP_SHAPE)

    def _compute_visibility(self, position_enu_m: Floats, attitude: Floats) -> Mask:
        """Return the (cameras, drones) frustum mask of other drones: MuJoCo does no culling."""
        offset_flu_m = (position_enu_m - position_enu_m[:, None]) @ attitude
        right_m, down_m, forward_m = np.einsum("fab,odb->aofd", FACE_AXES, offset_flu_m)
        outside_m = (np.maximum(abs(right_m), abs(down_m)) - forward_m) / 2**0.5
        others = ~np.eye(len(attitude), dtype=bool)[:, None]
        visible: Mask = (outside_m < self._bound_m) & others
        return visible.reshape(-1, len(attitude))


@contextmanager
def open_mujoco_renderer(skybox: Skybox, drones: int) -> Iterator[MujocoRenderer]:
    model = build_flock_model(skybox, drones)
    with open_render_context(model) as context:
        yield MujocoRenderer(model, context)
