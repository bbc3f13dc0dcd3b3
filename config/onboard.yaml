# Settings for a real drone. Copy this file beside the calibration and masks, and edit it.
# Paths are relative to this file. `sightflock doctor --config FILE --drone N` checks it.
safety:  # The geofence, in the site frame.
  fence_east_m: [-8, 8]
  fence_north_m: [-5, 5]
  floor_m: 1
  ceiling_m: 5
flocking:
  max_speed_m_s: 1.5
site:
  drones: [0, 1, 2]
  take_off_m: 2
  # Outdoors only: the latitude and longitude of the site frame's origin.
  # origin_deg: [46.5191, 6.5668]
mocap:  # Indoors only.
  pose_topic: /vrpn_mocap/drone{drone}/pose
  up: z
  unit: m
  feed_px4: true
onboard:
  px4_device: /dev/ttyTHS2
  px4_namespace: /uav_{drone}  # px4/extras.txt sets it on the flight controller.
# Lets motion capture and the operator reach the drone. Use only an encrypted tunnel's address.
# network:
#   address: 10.8.0.10
#   peers: [10.8.0.1]
rig:
  cameras:  # Prefer /dev/v4l/by-path names, which are fixed per USB port; /dev/videoN can change.
    # The driver resets every V4L2 control that a camera does not list, for example as
    # controls: {auto_exposure: 1, exposure_time_absolute: 50}
    left: {device: /dev/video0, calibration: camchain.yaml, entry: cam0}
    front: {device: /dev/video1, calibration: camchain.yaml, entry: cam1}
    right: {device: /dev/video2, calibration: camchain.yaml, entry: cam2}
    back: {device: /dev/video3, calibration: camchain.yaml, entry: cam3}
    top: {device: /dev/video4, calibration: camchain.yaml, entry: cam4}
    bottom: {device: /dev/video5, calibration: camchain.yaml, entry: cam5}
