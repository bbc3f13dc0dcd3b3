# Setpoint in the local NED frame. Fields that should not act must be NaN.
# Wire-compatible with PX4 v1.16: field names, types and order must not change.

uint32 MESSAGE_VERSION = 0

uint64 timestamp
float32[3] position
float32[3] velocity
float32[3] acceleration
float32[3] jerk
float32 yaw
float32 yawspeed
