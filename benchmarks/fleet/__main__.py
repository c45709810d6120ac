"""python -m benchmarks.fleet [SHAPE]... [STORE]... [SIZE=NUMBER]...

It exits with 1 if a figure misses its bound.
"""

import signal
import sys

from benchmarks.fleet.table import main

if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the workers are stopped
    sys.exit(not main(sys.argv[1:]))
