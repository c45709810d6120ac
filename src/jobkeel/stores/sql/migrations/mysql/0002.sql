-- A process of release 0.1 checks the format only once. The new names lock it out.
-- Each statement commits by itself, so each must be safe to run again. One RENAME is atomic.
SET @rename = IF(
    EXISTS (
        SELECT 1 FROM information_schema.tables
        WHERE table_schema = DATABASE() AND table_name = '{prefix}_live_jobs'
    ),
    'DO 0',
    'RENAME TABLE {prefix}_cells TO {prefix}_cell_values, {prefix}_live TO {prefix}_live_jobs,
        {prefix}_done TO {prefix}_done_jobs'
);

PREPARE renaming FROM @rename;

EXECUTE renaming;

DEALLOCATE PREPARE renaming;

CREATE TABLE IF NOT EXISTS {prefix}_failure_tallies (
    serial BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    name VARBINARY(255) NOT NULL,
    amount BIGINT NOT NULL,
    INDEX by_name (name, amount)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

-- This cell tells the first process that uses the store to convert the data of format 1.
INSERT IGNORE INTO {prefix}_cell_values (name, version, value)
SELECT 'upgrade', 1, '[{}]' FROM (SELECT 1 AS one) AS one_row
WHERE EXISTS (SELECT 1 FROM {prefix}_cell_values)
    OR EXISTS (SELECT 1 FROM {prefix}_live_jobs)
    OR EXISTS (SELECT 1 FROM {prefix}_done_jobs);
