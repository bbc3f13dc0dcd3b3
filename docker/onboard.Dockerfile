# The onboard image for a Jetson TX1; it needs no GPU. Build it from the repository root:
#   docker build --platform linux/arm64 -f docker/onboard.Dockerfile -t sightflock-onboard .
FROM ros:humble-ros-base
SHELL ["/bin/bash", "-o", "pipefail", "-c"]

# The ROS repository keeps only the newest version of a package, so none can be pinned.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        python3-pip ros-humble-rosbag2-storage-mcap ros-humble-v4l2-camera v4l-utils \
    && rm -rf /var/lib/apt/lists/*
COPY docker/onboard-requirements.txt /tmp/
RUN pip install --no-cache-dir --requirement /tmp/onboard-requirements.txt

# px4_msgs must match the flight controller's PX4 release.
ARG PX4_MSGS=release/1.16
WORKDIR /opt/workspace
RUN git clone --depth 1 --branch "$PX4_MSGS" https://github.com/PX4/px4_msgs.git src/px4_msgs \
    && git clone --depth 1 --branch v2.4.2 https://github.com/eProsima/Micro-XRCE-DDS-Agent.git src/agent \
    && . /opt/ros/humble/setup.bash \
    && MAKEFLAGS=-j2 colcon build --executor sequential \
    && rm -rf build log src
COPY . src/sightflock
RUN . install/setup.bash && colcon build --packages-select sightflock

# Compile the policy's kernels now, for any ARMv8 processor, and not at every boot.
ENV OPENBLAS_CORETYPE=ARMV8 NUMBA_CPU_NAME=generic
RUN . install/setup.bash && python3 -c "import sightflock; sightflock.load_policy()"

COPY docker/entrypoint.sh /
WORKDIR /var/lib/sightflock
ENTRYPOINT ["/entrypoint.sh"]
CMD ["ros2", "launch", "sightflock", "onboard.launch.py", "--show-args"]
