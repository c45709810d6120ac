"""The REST API and the dashboard."""

from jobkeel.errors import needing_extra

with needing_extra("The dashboard, with its REST API,", "web"):
    from jobkeel.web.access import Caller
    from jobkeel.web.application import create_app

__all__ = ["Caller", "create_app"]
