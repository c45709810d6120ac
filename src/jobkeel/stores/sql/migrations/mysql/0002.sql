-- This cell has the first process that uses the store convert the data of format 1.
INSERT IGNORE INTO {prefix}_cells (name, version, value)
SELECT 'upgrade', 1, '[{}]' FROM (SELECT 1 FROM {prefix}_cells LIMIT 1) AS any_cell;
