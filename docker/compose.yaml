# DRONES=9 docker compose -f docker/compose.yaml run --rm sitl
# No port is published, so all ROS, Gazebo and MAVLink traffic stays in the container.
services:
  sitl:
    build:
      context: ..
      dockerfile: docker/sitl.Dockerfile
    init: true
    volumes:
      - ../runs:/var/lib/sightflock/runs
    command:
      - ros2
      - launch
      - sightflock
      - sitl.launch.py
      - drones:=${DRONES:-3}
      - world:=${WORLD:-hall}
      - autopilot:=${AUTOPILOT:-px4}
