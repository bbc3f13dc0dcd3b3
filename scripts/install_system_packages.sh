#!/usr/bin/env bash
# Installs the Debian or Ubuntu packages that the tests need, if any is missing.
set -euo pipefail

packages=(
  ca-certificates git python3-venv
  build-essential                                                  # builds px4_msgs
  libegl1 libgl1 libgl1-mesa-dri libglib2.0-0 libopengl0 xvfb xauth # MuJoCo and Gazebo
  python3-cv-bridge python3-sensor-msgs                            # reference image decoder
  qemu-user                                                        # emulates the TX1's CPU
  iproute2                                                         # network namespace for Ray
)
# Ubuntu ships Chromium only as a snap, so there the Makefile installs Playwright's build.
grep -q '^ID=ubuntu' /etc/os-release || packages+=(chromium)

install=(apt-get install --yes --no-upgrade --no-install-recommends "${packages[@]}")
if actions=$("${install[@]}" --simulate 2>/dev/null) && ! grep -q '^Inst ' <<<"$actions"; then
  exit 0
fi
as_root=(env DEBIAN_FRONTEND=noninteractive)
((EUID == 0)) || as_root=(sudo "${as_root[@]}")
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" "${install[@]}" -qq
