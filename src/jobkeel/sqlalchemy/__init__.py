"""SQLAlchemy: enqueues join the open transaction, and models go by key."""

from jobkeel.errors import needing_extra

with needing_extra("jobkeel.sqlalchemy", "sqlalchemy"):
    from jobkeel.sqlalchemy.integration import install, job_session

__all__ = ["install", "job_session"]
