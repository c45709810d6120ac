"""An App with a schedule."""

from jobkeel import App

app = App()

app.schedule("0 3 * * *", app.registry["noop"].bind())
