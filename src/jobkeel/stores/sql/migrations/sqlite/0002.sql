-- A process of release 0.1 checks the format only once. The new names lock it out.
ALTER TABLE {prefix}_cells RENAME TO {prefix}_cell_values;

ALTER TABLE {prefix}_live RENAME TO {prefix}_live_jobs;

ALTER TABLE {prefix}_done RENAME TO {prefix}_done_jobs;

CREATE TABLE {prefix}_failure_tallies (
    serial INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL,
    amount INTEGER NOT NULL
);

CREATE INDEX {prefix}_failure_tallies_name ON {prefix}_failure_tallies (name, amount);

-- This cell tells the first process that uses the store to convert the data of format 1.
INSERT INTO {prefix}_cell_values (name, version, value)
SELECT 'upgrade', 1, CAST('[{}]' AS BLOB) FROM (SELECT 1 AS one) AS one_row
WHERE EXISTS (SELECT 1 FROM {prefix}_cell_values)
    OR EXISTS (SELECT 1 FROM {prefix}_live_jobs)
    OR EXISTS (SELECT 1 FROM {prefix}_done_jobs);
