"""An App with no jobs of its own."""

from jobkeel import App

app = App()
