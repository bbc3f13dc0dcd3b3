"""A flock in Gazebo, from arming to landing, with a report."""

from launch import LaunchDescription

from sightflock.ros.launch.actions import make_launch_description
from sightflock.ros.launch.descriptions import SITL


def generate_launch_description() -> LaunchDescription:
    return make_launch_description(SITL)
