-- Each statement commits by itself, so each must be safe to run again.
-- Text is VARBINARY, as the collations ignore case, accents or trailing spaces.
-- No index but the primary key is unique: a duplicate check in another one locks its neighbours.
CREATE TABLE IF NOT EXISTS {prefix}_live (
    id VARBINARY(255) NOT NULL PRIMARY KEY,
    serial BIGINT NOT NULL AUTO_INCREMENT,
    name VARBINARY(255) NOT NULL,
    queue VARBINARY(255) NOT NULL,
    state VARBINARY(16) NOT NULL,
    lane VARBINARY(2600) NOT NULL,
    place DOUBLE NOT NULL,
    token BIGINT NOT NULL,
    worker VARBINARY(400),
    body LONGBLOB NOT NULL,
    INDEX by_serial (serial),
    INDEX by_lane (worker, lane, place, serial)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS {prefix}_done (
    id VARBINARY(255) NOT NULL PRIMARY KEY,
    serial BIGINT NOT NULL,
    name VARBINARY(255) NOT NULL,
    queue VARBINARY(255) NOT NULL,
    state VARBINARY(16) NOT NULL,
    finished DOUBLE NOT NULL,
    expires DOUBLE,
    token BIGINT NOT NULL,
    body LONGBLOB NOT NULL,
    INDEX by_kind (state, queue, name, serial),
    INDEX by_expiry (expires)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS {prefix}_labels (
    label VARBINARY(1000) NOT NULL,
    position BIGINT NOT NULL,
    job VARBINARY(255) NOT NULL,
    PRIMARY KEY (label, position)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS {prefix}_cells (
    name VARBINARY(2600) NOT NULL PRIMARY KEY,
    version BIGINT NOT NULL,
    due DOUBLE,
    value LONGBLOB NOT NULL,
    INDEX by_due (due)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS {prefix}_tallies (
    serial BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    queue VARBINARY(255) NOT NULL,
    state VARBINARY(16) NOT NULL,
    name VARBINARY(255) NOT NULL,
    amount BIGINT NOT NULL
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
