-- While a rename waits for a table, every other use of that table waits behind it.
SET LOCAL lock_timeout = '4s';

-- A process of release 0.1 checks the format only once. The new names lock it out.
ALTER TABLE {prefix}_cells RENAME TO {prefix}_cell_values;

ALTER TABLE {prefix}_live RENAME TO {prefix}_live_jobs;

ALTER TABLE {prefix}_done RENAME TO {prefix}_done_jobs;

DROP FUNCTION {prefix}_lane(text, float8, integer), {prefix}_heads(text[], integer),
    {prefix}_ready_heads(text, text), {prefix}_claim(text, text[], integer[], float8);

-- This cell tells the first process that uses the store to convert the data of format 1.
INSERT INTO {prefix}_cell_values (name, version, value)
SELECT 'upgrade', 1, '[{}]' FROM (SELECT 1 AS one) AS one_row
WHERE EXISTS (SELECT 1 FROM {prefix}_cell_values)
    OR EXISTS (SELECT 1 FROM {prefix}_live_jobs)
    OR EXISTS (SELECT 1 FROM {prefix}_done_jobs);

-- A queue's size swings faster than its statistics. These functions pin their plans to the
-- index, with settings that end with the call and so are safe behind a transaction pooler.
CREATE FUNCTION {prefix}_fronts(lanes text[], depth integer, highest float8)
RETURNS SETOF {prefix}_live_jobs
LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan
AS $$ DECLARE wanted text COLLATE "C"; BEGIN
    FOREACH wanted IN ARRAY lanes LOOP
        RETURN QUERY SELECT * FROM {prefix}_live_jobs
        WHERE lane = wanted AND place <= highest AND worker IS NULL
        ORDER BY place, serial LIMIT depth;
    END LOOP;
END $$;

CREATE FUNCTION {prefix}_positions(lanes text[], depth integer)
RETURNS TABLE (head_place float8, head_serial bigint, head_lane text)
LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan
AS $$ DECLARE wanted text COLLATE "C"; BEGIN
    FOREACH wanted IN ARRAY lanes LOOP
        RETURN QUERY SELECT place, serial, lane FROM {prefix}_live_jobs
        WHERE lane = wanted AND worker IS NULL ORDER BY place, serial LIMIT depth;
    END LOOP;
END $$;

CREATE FUNCTION {prefix}_lane_heads(low text, high text, most integer)
RETURNS TABLE (head_place float8, head_serial bigint, head_lane text)
LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan
AS $$ BEGIN
    FOR i IN 1 .. most LOOP
        SELECT place, serial, lane INTO head_place, head_serial, head_lane FROM {prefix}_live_jobs
        WHERE lane >= low COLLATE "C" AND lane < high COLLATE "C" AND worker IS NULL
        ORDER BY lane, place, serial LIMIT 1;
        EXIT WHEN NOT FOUND;
        RETURN NEXT;
        low := head_lane || chr(1);  -- the first string above it
    END LOOP;
END $$;

CREATE FUNCTION {prefix}_rank_heads(lanes text[], ranks integer) RETURNS SETOF {prefix}_live_jobs
LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan
AS $$ DECLARE wanted text COLLATE "C"; above float8; head {prefix}_live_jobs; BEGIN
    FOREACH wanted IN ARRAY lanes LOOP
        above := '-Infinity';
        FOR i IN 1 .. ranks LOOP
            SELECT * INTO head FROM {prefix}_live_jobs
            WHERE lane = wanted AND place > above AND worker IS NULL
            ORDER BY place, serial LIMIT 1;
            EXIT WHEN NOT FOUND;
            RETURN NEXT head;
            above := head.place;
        END LOOP;
    END LOOP;
END $$;

-- The array has the low end and then the high end of each range.
CREATE FUNCTION {prefix}_scan(ends text[], most integer)
RETURNS TABLE (
    range_number integer, cell_name text, cell_version bigint, cell_value bytea, cell_due float8
)
LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan
AS $$ DECLARE low text COLLATE "C"; high text COLLATE "C"; BEGIN
    range_number := 0;
    FOREACH high IN ARRAY ends LOOP
        IF low IS NULL THEN
            low := high;
            CONTINUE;
        END IF;
        RETURN QUERY SELECT range_number, name, version, value, due FROM {prefix}_cell_values
        WHERE name >= low AND name < high ORDER BY name DESC LIMIT most;
        low := NULL;
        range_number := range_number + 1;
    END LOOP;
END $$;

-- ARRAY(...) runs once. As a join, the LIMIT could be run again and claim more.
CREATE FUNCTION {prefix}_claim_jobs(claimer text, lanes text[], quotas integer[], lease_end float8)
RETURNS TABLE (job_body bytea, job_serial bigint, job_token bigint)
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan SET lock_timeout = '2s'
AS $$ DECLARE wanted text COLLATE "C"; i integer := 0; BEGIN
    FOREACH wanted IN ARRAY lanes LOOP
        i := i + 1;
        RETURN QUERY UPDATE {prefix}_live_jobs SET worker = claimer, token = token + 1
        WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM {prefix}_live_jobs WHERE lane = wanted AND worker IS NULL
            ORDER BY place, serial LIMIT quotas[i] FOR NO KEY UPDATE SKIP LOCKED
        )) RETURNING body, serial, token;
    END LOOP;
    IF extract(epoch FROM clock_timestamp()) > lease_end THEN
        RAISE lock_not_available USING MESSAGE = 'the lease ended before the claim did';
    END IF;
END $$;

-- A small commit, as the steps that postgres_commit.py lists. Each step is a JSON array that starts
-- with its action. One that writes bytes has their number next, and takes them from `bytes`.
CREATE FUNCTION {prefix}_commit(steps jsonb, bytes bytea) RETURNS boolean
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan SET lock_timeout = '2s'
AS $$
DECLARE
    step jsonb;
    action text;
    key text COLLATE "C";
    part bytea;
    next_byte integer := 1;
    new_serial bigint;
    found_token bigint;
    holds boolean;
BEGIN
    -- A statement that waited for a lock must see what the lock's holder committed.
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RETURN false;
    END IF;
    FOR i IN 0 .. jsonb_array_length(steps) - 1 LOOP
        step := steps -> i;
        action := step ->> 0;
        key := step ->> 1;
        holds := true;
        IF action IN ('add', 'insert done', 'insert live', 'insert cell') THEN
            part := substring(bytes FROM next_byte FOR key::integer);
            next_byte := next_byte + key::integer;
        END IF;
        CASE action
        WHEN 'add' THEN
            INSERT INTO {prefix}_live_jobs (id, name, queue, state, lane, place, token, worker, body)
            VALUES (step ->> 2, step ->> 3, step ->> 4, step ->> 5, step ->> 6,
                (step ->> 7)::float8, (step ->> 8)::bigint, step ->> 9, part)
            RETURNING serial INTO new_serial;
        WHEN 'delete live' THEN
            DELETE FROM {prefix}_live_jobs WHERE id = key AND token = (step ->> 2)::bigint;
            holds := FOUND;
        WHEN 'insert done' THEN
            INSERT INTO {prefix}_done_jobs
                (serial, id, name, queue, state, finished, expires, token, body)
            VALUES ((step ->> 2)::bigint, step ->> 3, step ->> 4, step ->> 5, step ->> 6,
                (step ->> 7)::float8, (step ->> 8)::float8, (step ->> 9)::bigint, part);
        WHEN 'tally' THEN
            INSERT INTO {prefix}_tallies (queue, state, name, amount)
            VALUES (key, step ->> 2, step ->> 3, (step ->> 4)::bigint);
        WHEN 'delete cell' THEN
            DELETE FROM {prefix}_cell_values WHERE name = key AND version = (step ->> 2)::bigint;
            holds := FOUND;
        WHEN 'insert cell' THEN
            INSERT INTO {prefix}_cell_values (name, version, due, value)
            VALUES (step ->> 2, (step ->> 3)::bigint, (step ->> 4)::float8, part);
        WHEN 'insert live' THEN
            INSERT INTO {prefix}_live_jobs
                (id, name, queue, state, lane, place, token, worker, serial, body)
            VALUES (step ->> 2, step ->> 3, step ->> 4, step ->> 5, step ->> 6,
                (step ->> 7)::float8, (step ->> 8)::bigint, step ->> 9, (step ->> 10)::bigint, part);
        WHEN 'delete done' THEN
            DELETE FROM {prefix}_done_jobs WHERE id = key AND token = (step ->> 2)::bigint;
            holds := FOUND;
        WHEN 'label' THEN
            INSERT INTO {prefix}_labels (label, position, job) VALUES (key, new_serial, step ->> 2);
        WHEN 'delete label' THEN
            DELETE FROM {prefix}_labels WHERE label = key AND position = (step ->> 2)::bigint;
        WHEN 'finish' THEN
            WITH job AS (DELETE FROM {prefix}_live_jobs WHERE id = key RETURNING *)
            INSERT INTO {prefix}_done_jobs
                (serial, id, name, queue, state, finished, expires, token, body)
            SELECT serial, id, name, queue, state, (step ->> 2)::float8, (step ->> 3)::float8,
                token, body
            FROM job;
        WHEN 'check id' THEN
            PERFORM FROM {prefix}_done_jobs WHERE id = key;
            holds := NOT FOUND;
        WHEN 'check cell' THEN
            PERFORM FROM {prefix}_cell_values WHERE name = key AND version = (step ->> 2)::bigint
            FOR SHARE SKIP LOCKED;
            holds := FOUND;
        WHEN 'check job' THEN
            SELECT token INTO found_token FROM {prefix}_live_jobs WHERE id = key
            FOR SHARE SKIP LOCKED;
            IF NOT FOUND THEN
                SELECT token INTO found_token FROM {prefix}_done_jobs WHERE id = key
                FOR SHARE SKIP LOCKED;
            END IF;
            holds := found_token IS NOT DISTINCT FROM (step ->> 2)::bigint;
        END CASE;
        IF NOT holds THEN
            RAISE serialization_failure USING MESSAGE = 'a job or a cell changed after it was read';
        END IF;
    END LOOP;
    RETURN true;
END $$;
