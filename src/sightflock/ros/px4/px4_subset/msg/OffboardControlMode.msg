# Offboard heartbeat: says which kind of setpoint the autopilot should follow.
# Wire-compatible with PX4 v1.16: field names, types and order must not change.

uint64 timestamp
bool position
bool velocity
bool acceleration
bool attitude
bool body_rate
bool thrust_and_torque
bool direct_actuator
