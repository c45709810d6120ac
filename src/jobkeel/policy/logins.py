"""Logins to the dashboard that were ended early. Every server of one store refuses them."""

from jobkeel.model.ids import digest
from jobkeel.policy.unit_of_work import UnitOfWork

LOGOUT = "logout:"


def end(unit: UnitOfWork, session: str, lifetime: float) -> None:
    unit.save_cell(LOGOUT + digest(session), True, unit.now + lifetime)


def has_ended(unit: UnitOfWork, session: str) -> bool:
    return bool(unit.cell(LOGOUT + digest(session), bool))
