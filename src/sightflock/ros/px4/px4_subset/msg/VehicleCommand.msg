# A request to the autopilot, such as arming or a change of mode.
# Wire-compatible with PX4 v1.16: field names, types and order must not change.

uint32 MESSAGE_VERSION = 0

uint16 VEHICLE_CMD_NAV_LAND = 21
uint16 VEHICLE_CMD_DO_SET_MODE = 176
uint16 VEHICLE_CMD_COMPONENT_ARM_DISARM = 400

uint64 timestamp
float32 param1
float32 param2
float32 param3
float32 param4
float64 param5
float64 param6
float32 param7
uint32 command
uint8 target_system
uint8 target_component
uint8 source_system
uint16 source_component
uint8 confirmation
bool from_external
