"""A script that imports the project's module before it hands over to the command."""

import importlib
import os

if __name__ == "__main__":
    importlib.import_module(os.environ["JOBKEEL_APP"].partition(":")[0])
    from jobkeel.cli import main

    main()
