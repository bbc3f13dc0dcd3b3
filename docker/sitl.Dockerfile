# ROS 2 Jazzy, Gazebo Harmonic, PX4 SITL and the XRCE agent. compose.yaml builds and runs it.
FROM ros:jazzy-ros-base
SHELL ["/bin/bash", "-o", "pipefail", "-c"]
ENV DEBIAN_FRONTEND=noninteractive PIP_BREAK_SYSTEM_PACKAGES=1 PX4_DIR=/opt/PX4-Autopilot

# PX4's setup script adds Gazebo Harmonic and its apt repository. PX4's build needs a NuttX git tag,
# which a shallow clone lacks. The script's unpinned pandas would require NumPy 2, and pip cannot
# uninstall Ubuntu's NumPy, so a constraint keeps the installed version.
ARG PX4=v1.16.0
# The repositories keep only the newest version of a package, so none can be pinned.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends sudo wget lsb-release gnupg python3-numpy python3-pip \
    && git clone --depth 1 --branch "$PX4" --recursive --shallow-submodules \
        https://github.com/PX4/PX4-Autopilot.git "$PX4_DIR" \
    && git -C "$PX4_DIR/platforms/nuttx/NuttX/nuttx" tag nuttx-0.0.0 \
    && python3 -c 'import numpy; print("numpy==" + numpy.__version__)' > /tmp/constraints.txt \
    && PIP_CONSTRAINT=/tmp/constraints.txt RUNS_IN_DOCKER=true \
        bash "$PX4_DIR/Tools/setup/ubuntu.sh" --no-nuttx \
    && apt-get install -y --no-install-recommends \
        libgl1-mesa-dri python3-gz-sim8 python3-gz-transport13 xvfb \
    && rm -rf /var/lib/apt/lists/* \
    && make -C "$PX4_DIR" px4_sitl

ARG PX4_MSGS=release/1.16
WORKDIR /opt/workspace
RUN git clone --depth 1 --branch "$PX4_MSGS" https://github.com/PX4/px4_msgs.git src/px4_msgs \
    && git clone --depth 1 --branch v2.4.3 https://github.com/eProsima/Micro-XRCE-DDS-Agent.git src/agent \
    && . /opt/ros/jazzy/setup.bash \
    && colcon build \
    && rm -rf build log src
COPY docker/onboard-requirements.txt /tmp/
RUN pip install --no-cache-dir --ignore-installed --requirement /tmp/onboard-requirements.txt \
    jinja2==3.1.4 mcap==1.7.0 pillow==11.0.0 rosbags==0.11.11 tqdm==4.67.1 \
    filelock==4.8.0 lz4==4.4.5 protobuf==4.25.5 zstandard==0.26.0
COPY . src/sightflock
RUN . install/setup.bash && colcon build --packages-select sightflock

COPY docker/entrypoint.sh /
WORKDIR /var/lib/sightflock
ENTRYPOINT ["/entrypoint.sh"]
CMD ["ros2", "launch", "sightflock", "sitl.launch.py", "autopilot:=px4"]
