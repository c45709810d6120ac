"""The stack's App. As it stands it knows the built-in jobs, `noop` and `csv-import`."""

from jobkeel import App

app = App()
