"""The Gazebo server: steps the physics on request, and responds with the drones' states."""

import json
import os
import sys
from typing import Any

import gz.math7  # noqa: F401 (it registers the types that gz.sim8 returns)
from gz import sim8


def main(socket_fd: str, world_file: str, *models: str) -> None:
    links: list[Any] = []
    states: list[list[float]] = []
    last_step = 0

    def find_links(_: Any, entities: Any) -> None:
        if not links:
            world = sim8.World(sim8.world_entity(entities))
            for name in models:
                model = sim8.Model(world.model_by_name(entities, name))
                links.append(sim8.Link(model.link_by_name(entities, "base_link")))
                links[-1].enable_velocity_checks(entities, True)

    def read_states(info: Any, entities: Any) -> None:
        if info.iterations == last_step:
            states.clear()
            for link in links:
                pose, v = link.world_pose(entities), link.world_linear_velocity(entities)
                p, q = pose.pos(), pose.rot()
                position, velocity = [p.x(), p.y(), p.z()], [v.x(), v.y(), v.z()]
                states.append([*position, *velocity, q.w(), q.x(), q.y(), q.z()])

    fixture = sim8.TestFixture(world_file)
    fixture.on_pre_update(find_links)
    fixture.on_post_update(read_states)
    fixture.finalize()
    with os.fdopen(int(socket_fd), "rb") as requests:
        for line in requests:
            steps = json.loads(line)["to_step"] - last_step
            last_step += steps
            if not fixture.server().run(True, steps, False):
                break
            os.write(requests.fileno(), json.dumps(states).encode() + b"\n")
    os._exit(0)  # The render thread can block the server's shutdown.


if __name__ == "__main__":
    main(*sys.argv[1:])
