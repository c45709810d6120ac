"""A package's App, which does not import its jobs."""

from jobkeel import App

queue = App()
