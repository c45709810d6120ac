-- AUTOINCREMENT: a serial must not come again after its job has moved to the other table.
CREATE TABLE {prefix}_live (
    serial INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    name TEXT NOT NULL,
    queue TEXT NOT NULL,
    state TEXT NOT NULL,
    lane TEXT NOT NULL,
    place REAL NOT NULL,
    token INTEGER NOT NULL,
    worker TEXT,
    body BLOB NOT NULL
);

CREATE INDEX {prefix}_live_lane ON {prefix}_live (lane, place) WHERE worker IS NULL;

CREATE TABLE {prefix}_done (
    serial INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    name TEXT NOT NULL,
    queue TEXT NOT NULL,
    state TEXT NOT NULL,
    finished REAL NOT NULL,
    expires REAL,
    token INTEGER NOT NULL,
    body BLOB NOT NULL
);

CREATE INDEX {prefix}_done_kind ON {prefix}_done (state, queue, name);

CREATE INDEX {prefix}_done_expires ON {prefix}_done (expires);

CREATE TABLE {prefix}_labels (
    label TEXT NOT NULL,
    position INTEGER NOT NULL,
    job TEXT NOT NULL,
    PRIMARY KEY (label, position)
) WITHOUT ROWID;

CREATE TABLE {prefix}_cells (
    name TEXT PRIMARY KEY,
    version INTEGER NOT NULL,
    due REAL,
    value BLOB NOT NULL
);

CREATE INDEX {prefix}_cells_due ON {prefix}_cells (due) WHERE due IS NOT NULL;

CREATE TABLE {prefix}_tallies (
    serial INTEGER PRIMARY KEY AUTOINCREMENT,
    queue TEXT NOT NULL,
    state TEXT NOT NULL,
    name TEXT NOT NULL,
    amount INTEGER NOT NULL
);
