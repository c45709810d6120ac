"""OpenTelemetry spans for enqueues and runs."""

from jobkeel.app.application import App


def install(app: App) -> None:
    pass
