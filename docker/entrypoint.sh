#!/bin/bash
set -e
source /opt/workspace/install/setup.bash
exec "$@"
