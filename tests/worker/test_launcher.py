"""On Windows a child must be the interpreter itself. That way to start one works anywhere."""

import subprocess
import sys

from jobkeel import system


def test_a_child_that_skips_the_launcher_is_in_the_same_environment():
    code = "import os, sys, jobkeel; print(os.getpid(), sys.prefix, sys.executable)"
    command, environment = system.without_launcher([sys.executable, "-P", "-c", code])
    assert command[0] == sys._base_executable
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as child:
        assert child.stdout.read() == f"{child.pid} {sys.prefix} {sys.executable}\n"
