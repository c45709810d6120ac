"""Reading the heads of the ready lanes on MySQL. The server jumps from lane to lane by itself."""

from jobkeel.model.changes import Position
from jobkeel.stores.sql.database import Database, just_above, text
from jobkeel.stores.sql.mysql_session import MysqlSession, unions

MOST_JUMPS = 1000  # in one message
LONGEST_ANSWER = 200_000  # bytes; each lane makes the server copy the answer so far


def ready_heads(
    database: Database, session: MysqlSession, low: str, high: str, limit: int
) -> list[Position]:
    found: list[Position] = []
    is_done = False
    while not is_done and (wanted := min(limit - len(found), MOST_JUMPS)) > 0:
        if session.runs_blocks:
            page, is_done = _in_a_loop(database, session, low, high, wanted)
        else:
            # A jump past the last lane costs as much as any, so their number follows the lanes'.
            page, is_done = _in_jumps(database, session, low, high, min(wanted, 2 + 3 * len(found)))
        found += page
        low = just_above(page[-1].lane) if page else low
    return found


def _in_a_loop(
    database: Database, session: MysqlSession, low: str, high: str, most: int
) -> tuple[list[Position], bool]:
    """The driver is slow to read many results, so the heads come as one. No lane has a NUL."""
    head = database.front("place, serial, lane", "lane >= low AND lane < ?")
    ((heads, is_done),) = session.query(
        "BEGIN NOT ATOMIC DECLARE low, its_lane VARBINARY(2601) DEFAULT ?; "
        "DECLARE its_place DOUBLE; DECLARE its_serial BIGINT; "
        "DECLARE jumps, is_done INT DEFAULT 0; DECLARE heads MEDIUMBLOB DEFAULT ''; "
        "DECLARE CONTINUE HANDLER FOR NOT FOUND SET is_done = 1; "
        f"REPEAT {head} INTO its_place, its_serial, its_lane; "
        "IF NOT is_done THEN SET low = CONCAT(its_lane, X'01'), jumps = jumps + 1, "
        "heads = CONCAT(heads, its_place, ' ', its_serial, ' ', its_lane, X'00'); END IF; "
        "UNTIL is_done OR jumps = ? OR LENGTH(heads) > ? END REPEAT; SELECT heads, is_done; END",
        (low, high, 1, most, LONGEST_ANSWER),
    )
    parts = (head.split(" ", 2) for head in text(heads).split("\0")[:-1])
    return [Position(float(rank), int(serial), lane) for rank, serial, lane in parts], bool(is_done)


def _in_jumps(
    database: Database, session: MysqlSession, low: str, high: str, count: int
) -> tuple[list[Position], bool]:
    """Each jump's variable feeds the next. The last row names the lane of the last jump."""
    lanes = [f"@lane{number}" for number in range(count)]
    lows = [">= ?", *(f"> {lane}" for lane in lanes[:-1])]
    fronts = [database.front("lane", f"lane {each} AND lane < ?") for each in lows]
    # Under SET, the same subquery would lock rows, and wait for open transactions.
    jumps = [f"SELECT ({front}) INTO {lane}" for front, lane in zip(fronts, lanes, strict=True)]
    heads = [database.front("place, serial, lane", f"lane = {lane}") for lane in lanes]
    sql = "; ".join([*jumps, unions(heads), f"SELECT 0, 0, {lanes[-1]}"])
    *rows, (_, _, last) = session.query(sql, [low, *[high, 1] * count, *[1] * count])
    return [Position(*row) for row in rows], last is None
