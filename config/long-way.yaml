# An example scenario: `sightflock fly config/long-way.yaml`.
drones: 12
duration_s: 50
goal_offset_enu_m: [40, 15, 3]  # east, north and up from the center of the spawn
