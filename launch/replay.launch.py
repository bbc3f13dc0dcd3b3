"""Replay a bag through the stitcher and the policy, with no pilot."""

from launch import LaunchDescription

from sightflock.ros.launch.actions import make_launch_description
from sightflock.ros.launch.descriptions import REPLAY


def generate_launch_description() -> LaunchDescription:
    return make_launch_description(REPLAY)
