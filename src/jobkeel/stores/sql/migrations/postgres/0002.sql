-- This cell has the first process that uses the store convert the data of format 1.
INSERT INTO {prefix}_cells (name, version, value)
SELECT 'upgrade', 1, '[{}]' FROM (SELECT 1 FROM {prefix}_cells LIMIT 1) AS any_cell;

DROP FUNCTION {prefix}_lane, {prefix}_heads, {prefix}_ready_heads, {prefix}_claim;

-- A queue's size swings faster than its statistics. These functions pin their plans to the
-- index, with settings that end with the call and so are safe behind a transaction pooler.
CREATE FUNCTION {prefix}_fronts(lanes text[], depth integer, highest float8)
RETURNS SETOF {prefix}_live
LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan
AS $$ DECLARE wanted text COLLATE "C"; BEGIN
    FOREACH wanted IN ARRAY lanes LOOP
        RETURN QUERY SELECT * FROM {prefix}_live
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
        RETURN QUERY SELECT place, serial, lane FROM {prefix}_live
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
        SELECT place, serial, lane INTO head_place, head_serial, head_lane FROM {prefix}_live
        WHERE lane >= low COLLATE "C" AND lane < high COLLATE "C" AND worker IS NULL
        ORDER BY lane, place, serial LIMIT 1;
        EXIT WHEN NOT FOUND;
        RETURN NEXT;
        low := head_lane || chr(1);  -- the first string above it
    END LOOP;
END $$;

CREATE FUNCTION {prefix}_rank_heads(lanes text[], ranks integer) RETURNS SETOF {prefix}_live
LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan
AS $$ DECLARE wanted text COLLATE "C"; above float8; head {prefix}_live; BEGIN
    FOREACH wanted IN ARRAY lanes LOOP
        above := '-Infinity';
        FOR i IN 1 .. ranks LOOP
            SELECT * INTO head FROM {prefix}_live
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
        RETURN QUERY SELECT range_number, name, version, value, due FROM {prefix}_cells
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
        RETURN QUERY UPDATE {prefix}_live SET worker = claimer, token = token + 1
        WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM {prefix}_live WHERE lane = wanted AND worker IS NULL
            ORDER BY place, serial LIMIT quotas[i] FOR NO KEY UPDATE SKIP LOCKED
        )) RETURNING body, serial, token;
    END LOOP;
    IF extract(epoch FROM clock_timestamp()) > lease_end THEN
        RAISE lock_not_available USING MESSAGE = 'the lease ended before the claim did';
    END IF;
END $$;
