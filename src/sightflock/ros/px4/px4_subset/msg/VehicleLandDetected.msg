# Whether the autopilot believes the vehicle is on the ground.
# Wire-compatible with PX4 v1.16: field names, types and order must not change.

uint32 MESSAGE_VERSION = 0

uint64 timestamp
bool freefall
bool ground_contact
bool maybe_landed
bool landed
bool in_ground_effect
bool in_descend
bool has_low_throttle
bool vertical_movement
bool horizontal_movement
bool rotational_movement
bool close_to_ground_or_skipped_check
bool at_rest
