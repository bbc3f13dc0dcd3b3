"""RViz markers for one drone: its body, its detected neighbors and its velocity command."""

from typing import Any

from builtin_interfaces.msg import Duration
from geometry_msgs.msg import Point, Vector3
from std_msgs.msg import ColorRGBA, Header
from visualization_msgs.msg import Marker, MarkerArray

from sightflock.ros.interfaces.conversions import SITE_FRAME, write_vector
from sightflock.utils.arrays import Floats


def make_drone_markers(
    drone: int,
    status: str,
    span_m: float,
    position_enu_m: Floats,
    neighbors_enu_m: Floats,
    command_enu_m_s: Floats,
) -> Any:
    def make_marker(name: str, shape: int, size_m: list[float], rgba: list[float]) -> Any:
        marker = Marker(header=Header(frame_id=SITE_FRAME), ns=name, id=drone, type=shape)
        marker.lifetime = Duration(sec=2)
        marker.scale = Vector3(**dict(zip("xyz", size_m, strict=True)))
        marker.color = ColorRGBA(**dict(zip("rgba", rgba, strict=True)))
        write_vector(marker.pose.position, position_enu_m)
        return marker

    blue, orange, green = [0.3, 0.6, 1.0, 1.0], [1.0, 0.6, 0.1, 0.6], [0.3, 0.9, 0.4, 1.0]
    body = make_marker("drones", Marker.CYLINDER, [span_m, span_m, 0.1], blue)
    detections = make_marker("detections", Marker.SPHERE_LIST, [0.25] * 3, orange)
    detections.points = [Point(x=x, y=y, z=z) for x, y, z in neighbors_enu_m.tolist()]
    arrow = make_marker("commands", Marker.ARROW, [0.05, 0.12, 0.0], green)
    arrow.points = [Point(), Point(**dict(zip("xyz", command_enu_m_s.tolist(), strict=True)))]
    label = make_marker("labels", Marker.TEXT_VIEW_FACING, [0.0, 0.0, 0.25], [1.0] * 4)
    label.text, label.pose.position.z = f"{drone}: {status}", label.pose.position.z + span_m
    return MarkerArray(markers=[body, detections, arrow, label])
