"""One real drone: its nodes, the XRCE agent and the camera drivers. It arms only on command."""

from launch import LaunchDescription

from sightflock.ros.launch.actions import make_launch_description
from sightflock.ros.launch.descriptions import ONBOARD


def generate_launch_description() -> LaunchDescription:
    return make_launch_description(ONBOARD)
