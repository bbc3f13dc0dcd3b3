"""`onboard` with the expert, recording a dataset and a bag."""

from launch import LaunchDescription

from sightflock.ros.launch.actions import make_launch_description
from sightflock.ros.launch.descriptions import RECORD


def generate_launch_description() -> LaunchDescription:
    return make_launch_description(RECORD)
