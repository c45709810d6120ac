"""Becomes a worker whose output goes to a pipe that stays open and that nobody reads."""

import os
import sys

if __name__ == "__main__":
    reading, writing = os.pipe()
    os.dup2(writing, 1)
    os.set_inheritable(reading, True)
    os.execv(sys.executable, [sys.executable, "-m", "jobkeel", "work", "--processes=1"])
