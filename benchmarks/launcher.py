"""Runs a command, then prints its seconds and its peak resident kilobytes."""

import resource
import subprocess
import sys
import time

if __name__ == "__main__":
    started = time.perf_counter()
    status = subprocess.call(sys.argv[1:])
    print(f"\n{time.perf_counter() - started} {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss}")
    sys.exit(status)
