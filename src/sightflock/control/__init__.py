"""From a policy's velocity to a setpoint."""
