-- Tenantry's own tables. {workers}, {readers} and {movers} stand for this database's roles.

CREATE SCHEMA tenantry;
CREATE SCHEMA tenantry_partitions;

-- Changes when a standby is promoted or a backup restored, and not when the server restarts or crashes.
CREATE FUNCTION tenantry.lineage() RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    lineage text := (SELECT system_identifier FROM pg_control_system()) || '/' || left(pg_walfile_name(pg_current_wal_lsn()), 8);
BEGIN
    -- A base backup that is simply started keeps its timeline, and leaves its label behind.
    IF has_function_privilege('pg_read_file(text, boolean)', 'EXECUTE') THEN
        RETURN lineage || '/' || md5(coalesce(pg_read_file('backup_label.old', true), ''));
    END IF;
    RETURN lineage;
END $$;

CREATE TABLE tenantry.shard (
    single boolean PRIMARY KEY DEFAULT true CHECK (single),
    fleet text NOT NULL,
    name text NOT NULL,
    database_id text NOT NULL DEFAULT gen_random_uuid(),
    version integer NOT NULL,
    -- The history and the start of the server on which it was last known to have lost no commit.
    lineage text NOT NULL DEFAULT tenantry.lineage(),
    trusted_start timestamptz NOT NULL DEFAULT pg_postmaster_start_time()
);

CREATE FUNCTION tenantry.is_trusted() RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- A standby takes no writes, and the gateway asks its primary before it reads there.
    RETURN (SELECT CASE WHEN trusted_start = pg_postmaster_start_time() OR pg_is_in_recovery() THEN true
        ELSE lineage = tenantry.lineage() END FROM tenantry.shard);
END $$;

CREATE FUNCTION tenantry.require_trusted() RETURNS void
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    IF NOT tenantry.is_trusted() THEN
        RAISE 'this shard has failed over or was restored, and is not compared with the others yet' USING ERRCODE = 'cannot_connect_now';
    END IF;
END $$;

-- Every shard lists every shard. The higher revision wins.
CREATE TABLE tenantry.members (
    name text PRIMARY KEY,
    revision bigint NOT NULL,
    member jsonb NOT NULL
);

CREATE TABLE tenantry.tables (
    name text PRIMARY KEY,
    definition jsonb NOT NULL
);

CREATE TABLE tenantry.partitions (
    table_name text REFERENCES tenantry.tables,
    starts bigint,
    PRIMARY KEY (table_name, starts)
);

CREATE TABLE tenantry.partition_budgets (
    tenant_id text COLLATE "C",
    table_name text,
    day date NOT NULL,
    used integer NOT NULL,
    PRIMARY KEY (tenant_id, table_name)
);

-- The next four tables travel with a tenant's events. The empty tenant id owns the dead letters
-- that have no tenant.
CREATE TABLE tenantry.ownership (
    tenant_id text COLLATE "C" PRIMARY KEY,
    key text NOT NULL UNIQUE DEFAULT left(md5(gen_random_uuid()::text), 24),
    owner text NOT NULL,
    -- From the clock, so that a tenant that is placed anew outranks whatever a backup remembers of its id.
    epoch bigint NOT NULL DEFAULT extract(epoch FROM clock_timestamp()) * 1000,
    move_id text,
    marker bigint NOT NULL DEFAULT 0,
    promotions integer NOT NULL DEFAULT 0,
    moved_at timestamptz
);

CREATE TABLE tenantry.accounts (
    tenant_id text COLLATE "C" PRIMARY KEY,
    holder text,
    active boolean NOT NULL,
    suspended boolean NOT NULL,
    token_hash bytea NOT NULL,
    password_hash bytea NOT NULL,
    verifier text NOT NULL,
    connections integer NOT NULL,
    timeout_ms bigint NOT NULL,
    ingest_rate integer,
    -- These work beside the first ones, for a rotation.
    second_token_hash bytea,
    second_password_hash bytea,
    second_verifier text
);
CREATE INDEX ON tenantry.accounts (second_token_hash) WHERE second_token_hash IS NOT NULL;
CREATE INDEX ON tenantry.accounts (token_hash);
CREATE INDEX ON tenantry.accounts (tenant_id) WHERE NOT active OR ingest_rate IS NOT NULL;

CREATE TABLE tenantry.dead_letters (
    tenant_id text COLLATE "C",
    time timestamptz DEFAULT clock_timestamp(),
    id uuid DEFAULT gen_random_uuid(),
    pipeline text NOT NULL,
    claimed_tenant text,
    reason text NOT NULL,
    detail text NOT NULL,
    position text NOT NULL,
    stream text,
    sequence bigint,
    body bytea NOT NULL,
    PRIMARY KEY (tenant_id, time, id)
);
CREATE INDEX ON tenantry.dead_letters (pipeline, claimed_tenant) WHERE reason = 'unknown_tenant';

-- Positions up to `last` are stored. Those from `first` on were stored as the tenant's own, and earlier
-- ones may be dead letters from before its Tenant, unless `own_before` has them from an earlier one.
-- Half of each page is left for updates.
CREATE TABLE tenantry.deliveries (
    tenant_id text COLLATE "C",
    stream text COLLATE "C",
    first bigint,
    last bigint NOT NULL,
    previous bigint,
    own_before int8multirange,
    expires timestamptz,
    PRIMARY KEY (tenant_id, stream)
) WITH (fillfactor = 50);
CREATE INDEX ON tenantry.deliveries (expires) WHERE expires IS NOT NULL;

-- The rest stays on its shard.
CREATE TABLE tenantry.reports (
    worker text PRIMARY KEY,
    pipeline text NOT NULL,
    trouble text,
    touched timestamptz NOT NULL
);

CREATE TABLE tenantry.fences (
    tenant_id text COLLATE "C" PRIMARY KEY,
    closed_until timestamptz NOT NULL DEFAULT '-infinity',
    spent_until timestamptz NOT NULL DEFAULT '-infinity'
);

CREATE TABLE tenantry.logins (
    key text PRIMARY KEY,
    applied text NOT NULL
);

-- `secret` is a hash of the password, from which the gateway makes its tickets.
CREATE TABLE tenantry.process_logins (
    name text PRIMARY KEY,
    role text NOT NULL,
    secret bytea NOT NULL,
    retired_at timestamptz
);

CREATE TABLE tenantry.quiet (
    key text PRIMARY KEY,
    epoch bigint NOT NULL,
    seconds double precision NOT NULL
);

-- Each writer's last commit, from which it learns the outcome of one that it lost sight of.
CREATE TABLE tenantry.commits (
    writer text PRIMARY KEY,
    sequence bigint NOT NULL,
    touched timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE tenantry.departures (
    move_id text PRIMARY KEY,
    tenant_id text COLLATE "C" NOT NULL,
    key text NOT NULL,
    epoch bigint NOT NULL,
    attempt integer NOT NULL,
    target text NOT NULL,
    target_system text NOT NULL,
    stage text NOT NULL,
    password text NOT NULL,
    events bigint NOT NULL,
    verified jsonb,
    marker bigint,
    cause text,
    finished_at timestamptz
);

CREATE TABLE tenantry.arrivals (
    key text PRIMARY KEY,
    source text NOT NULL,
    epoch bigint NOT NULL,
    stage text NOT NULL
);

-- Row security keys on this. It fails rather than let a shard that isn't the owner show no rows.
-- SQL can change its own role, so the gateway must also show the tenant's ticket, which SQL can't make.
CREATE FUNCTION tenantry.current_tenant() RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    is_gateway boolean := starts_with(session_user, '{gateway}');
    tenant text;
    allowed boolean;
BEGIN
    PERFORM tenantry.require_trusted();
    SELECT o.tenant_id, (starts_with(session_user, 'mover_') OR (a.active AND NOT a.suspended)) AND (NOT is_gateway
        OR current_setting('tenantry.ticket', true) = encode(sha256((SELECT secret FROM tenantry.process_logins WHERE name = session_user::text COLLATE "default")
            || sha256(convert_to(o.tenant_id, 'UTF8'))), 'hex'))
    INTO tenant, allowed
    FROM tenantry.shard s JOIN tenantry.ownership o ON o.owner = s.name LEFT JOIN tenantry.accounts a USING (tenant_id)
    WHERE o.key = split_part(CASE WHEN is_gateway THEN current_setting('role') ELSE session_user END, '_', 2) COLLATE "default";
    IF tenant IS NULL THEN
        RAISE 'this shard does not hold your rows; connect again' USING ERRCODE = 'cannot_connect_now';
    ELSIF allowed IS NOT TRUE THEN
        RAISE 'this tenant is suspended' USING ERRCODE = 'insufficient_privilege';
    END IF;
    RETURN tenant;
END $$;

-- Opens a writer's transaction: takes the tenants' fences, and returns those it must leave out.
CREATE FUNCTION tenantry.admit(writer_id text, commit_sequence bigint, tenants text[], events integer[])
RETURNS TABLE (tenant text, verdict text, wait_seconds double precision)
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
DECLARE
    me text := (SELECT name FROM tenantry.shard);
    held text[];
    candidate record;
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE 'a writer must be READ COMMITTED, or it could miss a change of owner';
    END IF;
    PERFORM tenantry.require_trusted();
    held := ARRAY(
        SELECT tenant_id FROM tenantry.fences
        WHERE tenant_id = ANY (tenants) AND closed_until <= clock_timestamp()
        FOR KEY SHARE SKIP LOCKED);
    INSERT INTO tenantry.commits (writer, sequence) VALUES (writer_id, commit_sequence)
    ON CONFLICT (writer) DO UPDATE SET sequence = commit_sequence, touched = now();

    IF cardinality(held) < cardinality(tenants) THEN
        RETURN QUERY
        SELECT missed.id, CASE WHEN o.owner = me THEN 'fenced' ELSE 'elsewhere' END, 0::double precision
        FROM (SELECT unnest(tenants) EXCEPT SELECT unnest(held)) missed (id)
        LEFT JOIN tenantry.ownership o ON o.tenant_id = missed.id;
    END IF;

    -- Later statements than the lock, so that they see a cutover that committed just before it.
    -- Counting is much quicker than joining, and mostly shows that there is nothing to tell.
    IF (SELECT count(*) FROM tenantry.ownership WHERE tenant_id = ANY (held) AND owner = me) = cardinality(held) THEN
        held := ARRAY(SELECT tenant_id FROM tenantry.accounts WHERE (NOT active OR ingest_rate IS NOT NULL) AND tenant_id = ANY (held));
    END IF;
    FOR candidate IN
        SELECT h.id, o.owner, a.active, a.ingest_rate
        FROM unnest(held) h (id)
        LEFT JOIN tenantry.ownership o ON o.tenant_id = h.id
        LEFT JOIN tenantry.accounts a ON a.tenant_id = h.id
        WHERE o.owner IS DISTINCT FROM me OR (h.id <> '' AND a.active IS NOT TRUE) OR a.ingest_rate IS NOT NULL
        ORDER BY h.id COLLATE "C"
    LOOP
        IF candidate.owner IS DISTINCT FROM me THEN
            RETURN QUERY SELECT candidate.id, 'elsewhere', 0::double precision;
        ELSIF candidate.active IS NOT TRUE THEN
            RETURN QUERY SELECT candidate.id, 'inactive', 0::double precision;
        ELSE
            -- Paid for afterwards, with one second of credit. Workers refuse the next request whole.
            RETURN QUERY UPDATE tenantry.fences
            SET spent_until = greatest(spent_until, clock_timestamp() - interval '1s')
                + make_interval(secs => events[array_position(tenants, candidate.id)]::float8 / candidate.ingest_rate)
            WHERE tenant_id = candidate.id
            RETURNING candidate.id::text COLLATE "default", 'charged', extract(epoch FROM spent_until - clock_timestamp())::double precision;
        END IF;
    END LOOP;
END $$;

-- Waits for the writer's open transaction, if there is one, and returns its last commit.
CREATE FUNCTION tenantry.last_commit(writer_id text) RETURNS bigint
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO tenantry.commits (writer, sequence) VALUES (writer_id, 0)
    ON CONFLICT (writer) DO UPDATE SET touched = now()
    RETURNING sequence
$$;

-- False when the tenant has used up its new partitions for the day. A null tenant has no budget.
CREATE FUNCTION tenantry.ensure_partition(parent text, start_seconds bigint, tenant text, daily_budget integer)
RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s' SET TimeZone = 'UTC' SET DateStyle = 'ISO' AS $$
DECLARE
    seconds bigint := (SELECT (definition ->> 'partition_seconds')::bigint FROM tenantry.tables WHERE name = parent);
    child text := parent || to_char(to_timestamp(start_seconds), '_YYYYMMDD_HH24');
BEGIN
    IF seconds IS NULL THEN
        RAISE 'table % is not on this shard yet', parent USING ERRCODE = 'undefined_table';
    ELSIF start_seconds % seconds <> 0 THEN
        RAISE 'a partition of % starts at a multiple of % seconds', parent, seconds;
    END IF;
    IF EXISTS (SELECT FROM tenantry.partitions WHERE table_name = parent AND starts = start_seconds) THEN
        RETURN true;
    END IF;
    -- This lock queues creators, and stops no reader or writer.
    EXECUTE format('LOCK TABLE ONLY public.%I IN SHARE UPDATE EXCLUSIVE MODE', parent);
    IF EXISTS (SELECT FROM tenantry.partitions WHERE table_name = parent AND starts = start_seconds) THEN
        RETURN true;
    END IF;
    IF tenant IS NOT NULL THEN
        INSERT INTO tenantry.partition_budgets AS b VALUES (tenant, parent, current_date, 1)
        ON CONFLICT (tenant_id, table_name) DO UPDATE
        SET day = current_date, used = CASE WHEN b.day = current_date THEN b.used + 1 ELSE 1 END
        WHERE b.day <> current_date OR b.used < daily_budget;
        IF NOT FOUND THEN
            RETURN false;
        END IF;
    END IF;
    INSERT INTO tenantry.partitions VALUES (parent, start_seconds);
    EXECUTE format('CREATE TABLE tenantry_partitions.%I (LIKE public.%I)', child, parent);
    EXECUTE format('ALTER TABLE public.%I ATTACH PARTITION tenantry_partitions.%I FOR VALUES FROM (%L) TO (%L)',
        parent, child, to_timestamp(start_seconds), to_timestamp(start_seconds + seconds));
    RETURN true;
END $$;

REVOKE ALL ON ALL FUNCTIONS IN SCHEMA tenantry FROM PUBLIC;
GRANT EXECUTE ON FUNCTION tenantry.current_tenant TO {readers};
GRANT USAGE ON SCHEMA public TO {readers}, {workers};
GRANT USAGE ON SCHEMA tenantry TO {workers}, {movers};

GRANT EXECUTE ON FUNCTION tenantry.admit, tenantry.last_commit, tenantry.ensure_partition TO {workers};
GRANT SELECT ON tenantry.shard, tenantry.members, tenantry.ownership TO {workers};
GRANT SELECT (tenant_id, active, token_hash, second_token_hash) ON tenantry.accounts TO {workers};
GRANT SELECT, INSERT, DELETE ON tenantry.dead_letters TO {workers};
GRANT SELECT, INSERT, UPDATE ON tenantry.deliveries, tenantry.reports TO {workers};

GRANT {readers} TO {movers};
GRANT SELECT ON tenantry.ownership, tenantry.accounts, tenantry.dead_letters, tenantry.deliveries TO {movers};
ALTER TABLE tenantry.dead_letters ENABLE ROW LEVEL SECURITY;
CREATE POLICY own_rows ON tenantry.dead_letters FOR SELECT TO {movers}
USING (tenant_id = (SELECT tenantry.current_tenant()));
