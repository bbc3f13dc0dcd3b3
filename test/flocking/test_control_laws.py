import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sightflock.flocking.control_laws import (
    compute_expert_velocity,
    compute_migration_velocity,
    compute_reynolds_velocity,
)
from sightflock.geometry.rotations import attitude_from_quaternion
from sightflock.settings import Settings, load_settings

SETTINGS = Settings()


def test_reynolds_velocity_matches_published_equations():
    in_range = np.array([[2.0, 0, 0], [0, -3, 1], [1, 1, 6.5]])
    separation = -7 / 3 * sum(r / (r @ r) for r in in_range)
    neighbors = np.vstack([in_range, [7.0, 0, 0]])
    np.testing.assert_allclose(
        compute_reynolds_velocity(neighbors, SETTINGS), separation + in_range.mean(axis=0)
    )
    np.testing.assert_allclose(
        compute_migration_velocity(np.array([0, 0.3, 0.4]), SETTINGS), [0, 0.6, 0.8]
    )


@pytest.mark.parametrize("control_law", [compute_reynolds_velocity, compute_expert_velocity])
def test_control_law_returns_zero_without_neighbors(control_law):
    for empty in (np.empty((0, 3)), np.full((2, 3), np.nan)):
        np.testing.assert_array_equal(control_law(empty, SETTINGS), 0)


@pytest.mark.parametrize("control_law", [compute_reynolds_velocity, compute_expert_velocity])
@given(seed=st.integers(0, 2**32), count=st.integers(1, 30))
def test_control_law_is_equivariant_to_permutation_padding_rotation_and_span(
    control_law, seed, count
):
    rng = np.random.default_rng(seed)
    neighbors = rng.normal(0, 3, (count, 3))
    velocity = control_law(neighbors, SETTINGS)
    shuffled = rng.permutation(np.vstack([neighbors, np.full((3, 3), np.nan)]))
    np.testing.assert_allclose(control_law(shuffled, SETTINGS), velocity, atol=1e-9)
    rotation = attitude_from_quaternion(rng.normal(size=4))
    np.testing.assert_allclose(
        control_law(neighbors @ rotation.T, SETTINGS), rotation @ velocity, atol=1e-9
    )
    large = load_settings(overrides=["airframe.span_m=1"])
    np.testing.assert_allclose(control_law(2 * neighbors, large), 2 * velocity, atol=1e-9)


def test_empty_settings_section_loads_defaults(tmp_path):
    (tmp_path / "lab.yaml").write_text("airframe:\n  # span_m: 1\n")
    assert load_settings(tmp_path / "lab.yaml") == SETTINGS


def test_expert_repulsion_dominates_with_many_neighbors():
    neighbors = np.array([[1.2, 0, 0]] + [[2.0, y, z] for y in (-3, 0, 3) for z in (-3, 3)])
    assert (
        compute_reynolds_velocity(neighbors, SETTINGS)[0]
        > 0
        > compute_expert_velocity(neighbors, SETTINGS)[0]
    )
