"""A directory with the layout of a PX4 SITL build, and an agent that echoes its serial device."""

STARTUP_SCRIPT = """\
uxrce_dds_ns="-n px4_1"
navigator start
uxrce_dds_client start -t udp -h 127.0.0.1 -p 8888 $uxrce_dds_ns
. px4-rc.mavlink
"""
AGENT_SCRIPT = '#!/bin/sh\n[ "$1 $2" = "serial --dev" ] && exec cat <"$3" >"$3"\n'


def write_fake_px4_build(root, startup_script=STARTUP_SCRIPT):
    build = root / "build" / "px4_sitl_default"
    files = {"bin/px4": "", "bin/MicroXRCEAgent": AGENT_SCRIPT}
    for name, text in (files | {"etc/init.d-posix/rcS": startup_script}).items():
        (build / name).parent.mkdir(parents=True, exist_ok=True)
        (build / name).write_text(text)
        (build / name).chmod(0o755)
    return build
