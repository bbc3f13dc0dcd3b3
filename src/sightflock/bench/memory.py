"""Peak resident memory of this process."""

import re
import resource
import sys
from pathlib import Path


def get_peak_rss_bytes() -> int:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux a child inherits its parent's ru_maxrss, but VmHWM is reset.
    [peak_kib] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(peak_kib) * 1024
