import numpy as np
import pytest

from sightflock.control.pipeline import CommandPipeline, Constraints, PipelineInputs
from sightflock.settings import AIRFRAME_RADIUS_M, Settings
from sightflock.sim.scenario.forest import compute_clearance_m, compute_surface_offsets_m

DEAD_END = [(5, -3), (6.3, -2), (7, -0.7), (7, 0.8), (6.3, 2.1), (5, 3.1)]
NARROW_GAP = [(5, sign * north_m) for sign in (-1, 1) for north_m in np.arange(1.1, 20, 1.5)]


@pytest.mark.parametrize("centers_m", [DEAD_END, NARROW_GAP], ids=["dead-end", "narrow-gap"])
def test_drone_passes_row_of_trunks(centers_m):
    trunks = np.array([(*center_m, 0.25, 20, 0, 0) for center_m in centers_m])
    pipeline, position_m, velocity_m_s = CommandPipeline(Settings()), np.array([0, 0, 5.0]), 0
    for tick in range(300):
        obstacles_m = compute_surface_offsets_m(position_m, trunks, 4)
        inputs = PipelineInputs(tick / 10, position_m, None, obstacles_m)
        command = pipeline.filter_command(inputs, np.array([1.0, 0, 0]), Constraints())
        velocity_m_s += (command - velocity_m_s) * 0.1 / 0.6
        position_m = position_m + velocity_m_s * 0.1
        assert compute_clearance_m(position_m, trunks).min() > AIRFRAME_RADIUS_M + 0.25
    assert position_m[0] > 10
