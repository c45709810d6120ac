"""As sitecustomize.py, it moves the wall clock by the seconds in the file "shift" beside it."""

import time
from pathlib import Path

SHIFT = Path(__file__).with_name("shift")
real_time, real_time_ns = time.time, time.time_ns

time.time = lambda: real_time() + int(SHIFT.read_text())
time.time_ns = lambda: real_time_ns() + int(SHIFT.read_text()) * 10**9
