"""A module whose import in a worker lasts until the test releases it."""

import sys

from jobkeel import App
from tests.support.marks import hold, mark

app = App()


@app.job
def old(): ...


if "pytest" not in sys.modules:
    mark("loading")
    hold("import")
