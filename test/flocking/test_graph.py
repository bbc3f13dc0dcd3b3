"""The graph controllers: equations, locality, and the influence of a Byzantine agent."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sightflock.flocking.environments import BENCHMARK, ENVIRONMENTS, QUADROTOR, THESIS
from sightflock.flocking.observation import (
    GlobalState,
    Inbox,
    LocalObservation,
    RaggedIndex,
    make_empty_inbox,
)
from sightflock.flocking.resilient import Gains, ResilientController
from sightflock.policy.graph_loading import find_controller
from sightflock.sim.batch.point_mass import Episode, PointMassConfig, simulate_point_masses
from sightflock.sim.neighbor_search import compute_pair_distances, find_neighbors_in_range


def compute_pair_acceleration(environment, name):
    """Return the acceleration at 1 m/s east, with a neighbor 2 m north at 3 m/s east."""
    offset, relative = np.array([[0, 2.0]]), np.array([[2.0, 0]])
    global_state = GlobalState(np.array([[2.0]]), offset / 2, relative / 2)
    observation = LocalObservation(
        np.array([[1.0, 0]]), RaggedIndex(np.array([1])), offset, relative, global_state
    )
    return find_controller(name, ENVIRONMENTS[environment])().step(
        observation, make_empty_inbox(1)
    )[0][0]


@pytest.mark.parametrize(
    ("environment", "name", "expected"),
    [
        ("printed", "boids", (1.1 * 3, 1.25 * 2 - 0.875)),
        ("printed", "centralized", (1.1 * 2, 0.79 * 1 - 15.75)),
        ("thesis", "boids", (1.1 * 2, 1.25 * 2 - 0.875 / 2)),
        ("thesis", "centralized", (1.1 * 1, 0.79 * 1 - 15.75 / 2)),
        ("benchmark", "centralized", (2, 2 / 2 - 2 / 8)),
    ],
)
def test_boids_controllers_match_equations(environment, name, expected):
    np.testing.assert_allclose(compute_pair_acceleration(environment, name), expected)


@given(st.integers(0, 999), st.integers(1, 40), st.sampled_from([2, 3]), st.floats(0.5, 30))
def test_neighbor_queries_match_brute_force(seed, drones, axes, std_m):
    rng = np.random.default_rng(seed)
    position, present = rng.normal(0, std_m, (2, drones, axes)), rng.random((2, drones)) < 0.8
    distance = np.linalg.norm(position[:, :, None] - position[:, None], axis=-1)
    paired = present[:, :, None] & present[:, None] & ~np.eye(drones, dtype=bool)
    flock, drone, other = np.nonzero(paired & (distance < 2))
    counts, others = find_neighbors_in_range(position, present, 2.0)
    actual = sorted(zip(np.repeat(np.arange(2 * drones), counts), others, strict=True))
    assert actual == list(zip(flock * drones + drone, flock * drones + other, strict=True))

    healthy = present[0] & (np.arange(drones) % 3 > 0)
    if healthy.sum() > 1:
        closest, farthest, connectivity_m = (
            values[0] for values in compute_pair_distances(position[:1], healthy[None], present[:1])
        )
        submatrix = distance[0][healthy][:, healthy]
        assert closest == pytest.approx(distance[0][paired[0] & healthy].min())
        assert farthest == pytest.approx(submatrix.max())
        for radius, connected in (
            (connectivity_m * 1.0001, True),
            (connectivity_m * 0.9999, False),
        ):
            assert np.linalg.matrix_power(1.0 * (submatrix < radius), drones).all() == connected


def compute_chain_accelerations(name, environment, first_perturbed):
    """Return the accelerations of drone 0 in a chain where only adjacent drones are in range."""
    position = np.c_[
        np.arange(8) * 0.8 * environment.range_m, np.zeros((8, environment.dimensions - 1))
    ]
    velocity = np.random.default_rng(0).normal(0, 0.01, position.shape)
    position[first_perturbed:, 1] += 0.1 * environment.range_m
    velocity[first_perturbed:] += 0.3
    counts, others = find_neighbors_in_range(
        position[None], np.ones((1, 8), bool), environment.range_m
    )
    rows, controller = RaggedIndex(counts), find_controller(name, environment)()
    observation = LocalObservation(
        velocity, rows, *(x[others] - rows.repeat_rows(x) for x in (position, velocity))
    )
    inbox, accelerations = make_empty_inbox(8, controller.message_shape), []
    for _ in range(20):
        desired, messages = controller.step(observation, inbox)
        inbox = Inbox(rows, messages[others])
        accelerations.append(desired[0])
    return np.array(accelerations)


@pytest.mark.parametrize("name", ["graph", "resilient"])
@pytest.mark.parametrize(
    "environment", [THESIS, BENCHMARK, QUADROTOR], ids=lambda environment: environment.name
)
def test_messages_propagate_one_hop_per_step_within_hop_limit(name, environment):
    baseline, hop_counts = compute_chain_accelerations(name, environment, first_perturbed=8), []
    for distance in range(1, 8):
        changed = (compute_chain_accelerations(name, environment, distance) != baseline).any(axis=1)
        assert not changed[: distance - 1].any()
        hop_counts += [distance] * int(changed.any())
    assert max(hop_counts) == environment.hops if name == "graph" else 3 <= max(hop_counts) <= 4


@given(st.floats(-1e7, 1e7), st.integers(0, 5))
def test_byzantine_agent_shifts_aggregate_below_half_kernel_scale(false_value, healthy_count):
    controller = ResilientController(THESIS, Gains(world="thesis", trust_m_s=0.4, trust_m=0.4))
    isolated = LocalObservation(np.zeros((1, 2)), RaggedIndex(np.array([0])), *np.empty((2, 0, 2)))
    messages = np.zeros((healthy_count + 1, *controller.message_shape))
    messages[0] = false_value
    _, sent = controller.step(isolated, Inbox(RaggedIndex(np.array([healthy_count + 1])), messages))
    assert np.linalg.norm(sent, axis=-1).max() < 0.2


def test_sparse_simulation_matches_dense_baseline():
    from sightflock.bench.graph import iterate_dense_steps, load_bundled_network

    config = PointMassConfig.from_episodes(BENCHMARK, [Episode(70_000)], duration_s=0.06)
    sparse = simulate_point_masses(find_controller("graph", BENCHMARK)(), config)
    for (_, velocity), dense in zip(
        sparse, iterate_dense_steps(config, load_bundled_network()), strict=False
    ):
        np.testing.assert_allclose(velocity[0], dense, atol=1e-3)
