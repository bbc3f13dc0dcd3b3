"""ROS 2 nodes and their runtime support."""
