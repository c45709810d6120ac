"""The release after slow_import_old.py, with one more job."""

import sys

from jobkeel import App
from tests.support.marks import hold, mark

app = App()


@app.job
def old(): ...


if "pytest" not in sys.modules:
    mark("loading")
    hold("import")


@app.job
def new(): ...
