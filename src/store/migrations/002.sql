-- What upkeep needs. {upkeep} is its role, which may change tables only through these functions.

ALTER TABLE tenantry.shard ADD COLUMN watches_disk boolean NOT NULL DEFAULT false;
-- Its size when it was last sorted.
ALTER TABLE tenantry.partitions ADD COLUMN sorted_bytes bigint;

-- These two travel with their tenant.
-- A file's rows up to `batch` have left the table. Later ones are copies of rows that are still there.
CREATE TABLE tenantry.archives (
    tenant_id text COLLATE "C",
    table_name text,
    day date,
    key text NOT NULL,
    batch bigint NOT NULL DEFAULT 0,
    rows bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (tenant_id, table_name, day)
);
CREATE INDEX ON tenantry.archives (table_name, day);

CREATE TABLE tenantry.erasures (
    tenant_id text COLLATE "C",
    id text,
    request jsonb NOT NULL,
    counts jsonb NOT NULL DEFAULT '{}',
    trouble text,
    finished boolean NOT NULL DEFAULT false,
    PRIMARY KEY (tenant_id, id)
);

-- From when on each table is complete, if retention has taken rows from it.
CREATE TABLE tenantry.horizons (
    name text PRIMARY KEY,
    since timestamptz NOT NULL
);

-- The tenants whose rows have changed in a sealed partition.
CREATE TABLE tenantry.touched (
    table_name text NOT NULL,
    starts bigint NOT NULL,
    tenant_id text COLLATE "C" NOT NULL
);
CREATE INDEX ON tenantry.touched (table_name, starts, tenant_id);

CREATE UNLOGGED TABLE tenantry.disk (line text, taken timestamptz NOT NULL DEFAULT clock_timestamp());

-- Those of the tenants that this shard owns and no move has claimed. None is claimed until the transaction ends.
CREATE FUNCTION tenantry.settled(tenants text[]) RETURNS SETOF text
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT tenant_id FROM tenantry.ownership
    WHERE tenant_id = ANY (tenants) AND owner = (SELECT name FROM tenantry.shard) AND move_id IS NULL AND (SELECT tenantry.is_trusted())
    FOR KEY SHARE SKIP LOCKED
$$;

-- One that is not trusted may be in a move that it has forgotten.
CREATE FUNCTION tenantry.is_in_move() RETURNS boolean
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT NOT tenantry.is_trusted() OR EXISTS (SELECT FROM tenantry.departures WHERE finished_at IS NULL)
        OR EXISTS (SELECT FROM tenantry.arrivals WHERE stage NOT IN ('arrived', 'discarded'))
$$;

CREATE FUNCTION tenantry.partition_name(parent text, start_seconds bigint) RETURNS text
LANGUAGE sql STABLE SET TimeZone = 'UTC' AS $$
    SELECT table_name || to_char(to_timestamp(starts), '_YYYYMMDD_HH24')
    FROM tenantry.partitions WHERE table_name = parent AND starts = start_seconds
$$;

CREATE FUNCTION tenantry.partition_bytes(parent text, start_seconds bigint) RETURNS bigint
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT pg_relation_size(format('tenantry_partitions.%I', tenantry.partition_name(parent, start_seconds)))
$$;

-- Its plan is made while there is no mark yet, and must still be good when there are thousands.
CREATE FUNCTION tenantry.touch() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    tenant text := coalesce(NEW.tenant_id, OLD.tenant_id);
BEGIN
    -- Once for each transaction and tenant: a mark that is there may be cleared before this commits.
    INSERT INTO tenantry.touched SELECT TG_ARGV[0], TG_ARGV[1]::bigint, tenant WHERE NOT EXISTS (
        SELECT FROM tenantry.touched WHERE table_name = TG_ARGV[0] AND starts = TG_ARGV[1]::bigint
            AND tenant_id = tenant AND xmin = pg_current_xact_id()::xid);
    RETURN NULL;
END $$;

-- From now on every change to the partition is noted, replicated ones too.
CREATE FUNCTION tenantry.seal(parent text, start_seconds bigint) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '250ms' AS $$
BEGIN
    EXECUTE format(
        'CREATE OR REPLACE TRIGGER seal AFTER INSERT OR UPDATE OR DELETE ON tenantry_partitions.%1$I
            FOR EACH ROW EXECUTE FUNCTION tenantry.touch(%2$L, %3$L);
         ALTER TABLE tenantry_partitions.%1$I ENABLE ALWAYS TRIGGER seal',
        tenantry.partition_name(parent, start_seconds), parent, start_seconds);
    DELETE FROM tenantry.touched WHERE table_name = parent AND starts = start_seconds;
END $$;

-- Lifts the seals of work that was cut short or given up. All such work begins with a new one.
CREATE FUNCTION tenantry.unseal_all() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '250ms' AS $$
DECLARE
    child regclass;
BEGIN
    FOR child IN SELECT tgrelid FROM pg_trigger WHERE tgname = 'seal' AND tgenabled <> 'D' AND tgfoid = 'tenantry.touch'::regproc LOOP
        EXECUTE format('ALTER TABLE %s DISABLE TRIGGER seal', child);
    END LOOP;
    DELETE FROM tenantry.touched;
EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
    -- The next round tries again.
END $$;

-- Takes the table from everyone, for a moment. Whoever comes meanwhile waits for the timeout at most.
-- With `insist`, tenants' transactions that have held it for over a second are ended first.
CREATE FUNCTION tenantry.take_table(parent text, insist boolean) RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = '200ms' AS $$
BEGIN
    PERFORM FROM tenantry.shard FOR NO KEY UPDATE;
    IF tenantry.is_in_move() THEN
        RETURN false;
    END IF;
    PERFORM pg_terminate_backend(pid, 1000) FROM pg_stat_activity
    WHERE insist AND starts_with(usename, 'tenant_') AND xact_start < now() - interval '1s'
        AND pid IN (SELECT pid FROM pg_locks WHERE relation = format('public.%I', parent)::regclass);
    EXECUTE format('LOCK TABLE ONLY public.%I', parent);
    RETURN true;
END $$;

CREATE FUNCTION tenantry.discard_sorted_copy() RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    DROP TABLE IF EXISTS tenantry_partitions."sorted-copy"
$$;

-- Seal the partition first. Returns this transaction's id.
CREATE FUNCTION tenantry.make_sorted_copy(parent text, start_seconds bigint) RETURNS xid8
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET work_mem = '64MB' SET enable_indexscan = off AS $$
DECLARE
    shape jsonb := (SELECT definition FROM tenantry.tables WHERE name = parent);
    has_id boolean := shape -> 'has_id';
BEGIN
    -- Made from the partition and not its parent, which would stay locked against new columns.
    EXECUTE format(
        'CREATE TABLE tenantry_partitions."sorted-copy" (LIKE tenantry_partitions.%1$I, CONSTRAINT bounds CHECK (time >= %2$L AND time < %3$L));
         INSERT INTO tenantry_partitions."sorted-copy" SELECT * FROM tenantry_partitions.%1$I ORDER BY tenant_id, time;
         CREATE %4$s INDEX %5$I ON tenantry_partitions."sorted-copy" (tenant_id, time %6$s);
         COMMENT ON TABLE tenantry_partitions."sorted-copy" IS %1$L;
         ANALYZE tenantry_partitions."sorted-copy"',
        tenantry.partition_name(parent, start_seconds), to_timestamp(start_seconds),
        to_timestamp(start_seconds + (shape ->> 'partition_seconds')::bigint),
        CASE WHEN has_id THEN 'UNIQUE' END, 'sorted-' || pg_current_xact_id(), CASE WHEN has_id THEN ', id' END);
    RETURN pg_current_xact_id();
END $$;

-- Null while a snapshot from before the copy lives, here or on a replica, which would find the
-- new partition empty.
-- False if a row has changed since the seal, or a move has begun.
CREATE FUNCTION tenantry.swap_in_sorted_copy(parent text, start_seconds bigint, copied_by xid8, insist boolean) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '200ms' AS $$
DECLARE
    child text := tenantry.partition_name(parent, start_seconds);
    seconds bigint := (SELECT (definition ->> 'partition_seconds')::bigint FROM tenantry.tables WHERE name = parent);
BEGIN
    IF EXISTS (SELECT FROM pg_stat_activity WHERE (datname = current_database() AND backend_type = 'client backend' OR backend_type = 'walsender')
        AND pid <> pg_backend_pid() AND age(backend_xmin) >= age(copied_by::xid))
    THEN
        RETURN NULL;
    ELSIF NOT tenantry.take_table(parent, insist) THEN
        RETURN false;
    ELSIF EXISTS (SELECT FROM tenantry.touched WHERE table_name = parent AND starts = start_seconds)
        OR obj_description(to_regclass('tenantry_partitions."sorted-copy"'), 'pg_class') IS DISTINCT FROM child
    THEN
        RETURN false;
    END IF;
    EXECUTE format(
        'DROP TABLE tenantry_partitions.%2$I;
         ALTER TABLE tenantry_partitions."sorted-copy" RENAME TO %2$I;
         ALTER TABLE public.%1$I ATTACH PARTITION tenantry_partitions.%2$I FOR VALUES FROM (%3$L) TO (%4$L);
         ALTER TABLE tenantry_partitions.%2$I DROP CONSTRAINT bounds',
        parent, child, to_timestamp(start_seconds), to_timestamp(start_seconds + seconds));
    UPDATE tenantry.partitions SET sorted_bytes = tenantry.partition_bytes(parent, start_seconds)
    WHERE table_name = parent AND starts = start_seconds;
    RETURN true;
END $$;

-- False if a move runs, or, with `untouched`, if a row has changed since the seal.
CREATE FUNCTION tenantry.drop_partitions(parent text, all_starts bigint[], untouched boolean, insist boolean) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '200ms' AS $$
DECLARE
    child text;
BEGIN
    IF NOT tenantry.take_table(parent, insist) THEN
        RETURN false;
    ELSIF untouched AND EXISTS (SELECT FROM tenantry.touched WHERE table_name = parent AND starts = ANY (all_starts)) THEN
        RETURN false;
    END IF;
    FOR child IN SELECT tenantry.partition_name(parent, starts) FROM unnest(all_starts) starts LOOP
        EXECUTE format('DROP TABLE tenantry_partitions.%I', child);
    END LOOP;
    INSERT INTO tenantry.horizons AS h
    SELECT name, to_timestamp((SELECT max(starts) FROM unnest(all_starts) starts) + (definition ->> 'partition_seconds')::bigint)
    FROM tenantry.tables WHERE name = parent
    ON CONFLICT (name) DO UPDATE SET since = greatest(h.since, excluded.since);
    DELETE FROM tenantry.partitions WHERE table_name = parent AND starts = ANY (all_starts);
    DELETE FROM tenantry.touched WHERE table_name = parent AND starts = ANY (all_starts);
    RETURN true;
END $$;

-- The line that df prints for a managed shard's volume, at most a moment old. PostgreSQL has no other way to ask.
CREATE FUNCTION tenantry.disk_usage() RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT (SELECT watches_disk FROM tenantry.shard) THEN
        RETURN NULL;
    ELSIF NOT EXISTS (SELECT FROM tenantry.disk WHERE taken > clock_timestamp() - interval '500ms') THEN
        DELETE FROM tenantry.disk WHERE ctid = ANY (ARRAY(SELECT ctid FROM tenantry.disk FOR UPDATE SKIP LOCKED));
        COPY tenantry.disk (line) FROM PROGRAM 'df -Pk . | tail -n 1';
    END IF;
    RETURN (SELECT line FROM tenantry.disk ORDER BY taken DESC LIMIT 1);
END $$;

REVOKE ALL ON ALL FUNCTIONS IN SCHEMA tenantry FROM PUBLIC;
GRANT EXECUTE ON FUNCTION tenantry.disk_usage TO {workers};
GRANT SELECT ON tenantry.archives, tenantry.erasures TO {movers};

GRANT USAGE ON SCHEMA public, tenantry TO {upkeep};
GRANT EXECUTE ON FUNCTION tenantry.settled, tenantry.is_in_move, tenantry.partition_bytes, tenantry.seal, tenantry.unseal_all,
    tenantry.discard_sorted_copy, tenantry.make_sorted_copy, tenantry.swap_in_sorted_copy, tenantry.drop_partitions,
    tenantry.ensure_partition, tenantry.disk_usage TO {upkeep};
GRANT SELECT ON tenantry.shard, tenantry.members, tenantry.ownership, tenantry.tables, tenantry.partitions TO {upkeep};
GRANT SELECT (tenant_id, active) ON tenantry.accounts TO {upkeep};
GRANT SELECT, INSERT, UPDATE, DELETE ON tenantry.dead_letters, tenantry.deliveries, tenantry.archives, tenantry.erasures,
    tenantry.touched, tenantry.horizons, tenantry.reports TO {upkeep};
