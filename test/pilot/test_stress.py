"""One seed of each stress condition, with nine drones."""

import pytest

from stress_flights import fly_conditions

pytestmark = pytest.mark.slow

# The expected fault, and the minimum separation.
GROUND_TRUTH_CONDITIONS = {
    "undetectable-airframe": ("neighbors_unseen", 2.5),
    "detections-lost": ("no_neighbors", 1.0),
    "flock-blind": ("stale_output", 1.0),
    "low-battery": ("low_battery", 1.0),
    "false-detection": ("false_detection", 1.0),
    "covered-lens": ("image_quality", 1.0),
    "blind-through-hold": ("stale_output", 1.3),
    "unpiloted-through-hold": (None, 1.3),
}


@pytest.fixture(scope="module")
def results():
    return dict(fly_conditions(GROUND_TRUTH_CONDITIONS, seed=2))


@pytest.mark.parametrize("name", GROUND_TRUTH_CONDITIONS)
def test_flock_stays_separated_and_ends_safely(results, name):
    (fault, min_separation_m), result = GROUND_TRUTH_CONDITIONS[name], results[name]
    assert result.closest_m > min_separation_m and result.has_ended
    assert result.faults == ([fault] if fault else [])
    assert result.px4_failsafe == (fault is None)


def test_false_detection_lands_within_three_meters(results):
    assert results["false-detection"].max_displacement_m < 3
