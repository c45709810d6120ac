"""Sets Django up and migrates, then runs the scripts that the arguments name."""

import runpy
import sys

import django
from django.core.management import call_command

if __name__ == "__main__":
    django.setup()
    call_command("migrate", run_syncdb=True, verbosity=0)
    for script in sys.argv[1:]:
        runpy.run_path(script)
