import numpy as np

from sightflock.settings import Settings, WeatherSettings
from sightflock.sim.dynamics import STEP_S, Quadrotors

NO_WIND = Settings(weather=WeatherSettings(wind_m_s=0, gust_m_s=0))


def simulate_drones(positions, setpoint, duration_s, settings=NO_WIND, yaw=0.0, **options):
    positions = np.array([positions], float)
    drones = Quadrotors(positions, np.full(positions.shape[:2], yaw), [0], settings)
    for _ in range(round(duration_s / STEP_S)):
        drones.step(np.broadcast_to(setpoint, positions.shape), **options)
    return drones


def test_velocity_step_produces_lag_and_tilt():
    drone = simulate_drones([[0, 0, 5]], [1.0, 0, 0], 0.6, yaw=2.0)
    assert 0.5 < drone.velocity_enu_m_s[0, 0, 0] < 0.75
    forward, _, up = drone.attitude[0, 0].T
    assert up[0] > 0.05 and abs(np.arctan2(forward[1], forward[0]) - 2.0) < 1e-6
    drone = simulate_drones([[0, 0, 5]], [1.0, 0, 0], 20)
    np.testing.assert_allclose(drone.velocity_enu_m_s[0, 0], [1, 0, 0], atol=0.01)


def test_controller_enforces_px4_tilt_and_descent_limits():
    drone = simulate_drones([[0, 0, 5]], [50.0, 0, 0], 0.8)
    assert drone.attitude[0, 0, 2, 2] >= np.cos(np.radians(45.5))
    drone = simulate_drones([[0, 0, 50]], [0, 0, -9.0], 10)
    assert abs(drone.velocity_enu_m_s[0, 0, 2] + 1.5) < 0.02


def test_wind_tilts_and_displaces_hovering_drone():
    drone = simulate_drones(
        [[0, 0, 5]], [0.0, 0, 0], 10, Settings(weather=WeatherSettings(wind_m_s=6))
    )
    assert drone.attitude[0, 0, 2, 2] < np.cos(0.1)
    assert 0.02 < np.linalg.norm(drone.position_enu_m[0, 0] - (0, 0, 5)) < 2


def test_downwash_affects_only_lower_drone():
    drones = simulate_drones([[0, 0, 7], [0, 0, 5], [3, 0, 5]], [0.0, 0, 0], 2)
    heights = drones.position_enu_m[0, :, 2]
    assert heights[1] < 4.8
    np.testing.assert_allclose(heights[[0, 2]], [7, 5], atol=1e-3)


def test_unpowered_drone_falls_to_ground():
    drone = simulate_drones([[0, 0, 5]], [1.0, 0, 1], 2, powered=False)
    np.testing.assert_array_equal(drone.position_enu_m[0, 0], 0)
