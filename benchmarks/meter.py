"""Run a command, and write its seconds, peak bytes and exit status to a file.

A child's peak starts at its parent's size, so this small process stands between the two.
"""

import os
import sys
import time

if __name__ == "__main__":
    report, *command = sys.argv[1:]
    started = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
    seconds = time.perf_counter() - started
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    with open(report, "w") as file:
        print(seconds, peak, os.waitstatus_to_exitcode(status), file=file)
