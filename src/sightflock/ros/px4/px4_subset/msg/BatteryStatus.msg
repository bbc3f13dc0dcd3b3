# Charge and health of one battery.
# Wire-compatible with PX4 v1.16: field names, types and order must not change.

uint32 MESSAGE_VERSION = 0

uint8 WARNING_NONE = 0
uint8 WARNING_LOW = 1
uint8 WARNING_CRITICAL = 2
uint8 WARNING_EMERGENCY = 3

uint64 timestamp
bool connected
float32 voltage_v
float32 current_a
float32 current_average_a
float32 discharged_mah
float32 remaining
float32 scale
float32 time_remaining_s
float32 temperature
uint8 cell_count
uint8 source
uint8 priority
uint16 capacity
uint16 cycle_count
uint16 average_time_to_empty
uint16 serial_number
uint16 manufacture_date
uint16 state_of_health
uint16 max_error
uint8 id
uint16 interface_error
float32[14] voltage_cell_v
float32 max_cell_voltage_delta
bool is_powering_off
bool is_required
uint16 faults
uint8 warning
float32 full_charge_capacity_wh
float32 remaining_capacity_wh
uint16 over_discharge_count
float32 nominal_voltage
float32 internal_resistance_estimate
float32 ocv_estimate
float32 ocv_estimate_filtered
float32 volt_based_soc_estimate
float32 voltage_prediction
float32 prediction_error
float32 estimation_covariance_norm
