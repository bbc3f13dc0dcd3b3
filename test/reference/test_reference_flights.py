"""A change that is not meant to alter flight must reproduce the stored trajectories.

After an intended change: `python test/support/reference_flights.py test/reference/flights.npz`.
"""

from pathlib import Path

import numpy as np
import pytest

from reference_flights import FLIGHTS, compute_platform_digest


@pytest.mark.parametrize("name", FLIGHTS)
def test_flight_matches_reference(name):
    with np.load(Path(__file__).with_name("flights.npz")) as reference:
        expected_m, digest = reference[name], str(reference["platform_digest"])
    actual_m = FLIGHTS[name]()
    assert np.ptp(expected_m, axis=0).max() > 1
    if digest == compute_platform_digest():
        np.testing.assert_array_equal(actual_m, expected_m)
    elif name == "expert":
        np.testing.assert_allclose(actual_m, expected_m, rtol=0, atol=1e-6)
    else:  # Other rounding changes pixels, which moved these flights by up to 0.65 m in a trial.
        count = min(len(actual_m), len(expected_m))
        error_m = np.linalg.norm(actual_m[:count] - expected_m[:count], axis=-1)
        assert error_m[:21].max() < 0.1 and error_m.mean() < 0.5
        assert len(actual_m) == pytest.approx(len(expected_m), rel=0.05)
