-- What the gateway needs. {gateway} is its role. It has no right to any event: it takes on the
-- tenant's own role for each query.

-- A hash of the gateway's password, from which it makes tickets.
ALTER TABLE tenantry.shard ADD COLUMN ticket_secret bytea;

CREATE TABLE tenantry.queries (
    name text PRIMARY KEY,
    statement jsonb NOT NULL
);

-- When queries that a replica could take last had to wait, and when the replicas were last busy.
CREATE TABLE tenantry.read_demand (queued_at timestamptz, busy_at timestamptz);
INSERT INTO tenantry.read_demand DEFAULT VALUES;

-- SQL can change its own role, so the gateway must also show the tenant's ticket, which SQL can't make.
CREATE OR REPLACE FUNCTION tenantry.current_tenant() RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    is_gateway boolean := session_user = '{gateway}';
    tenant text;
    allowed boolean;
BEGIN
    SELECT o.tenant_id, (starts_with(session_user, 'mover_') OR (a.active AND NOT a.suspended)) AND (NOT is_gateway
        OR current_setting('tenantry.ticket', true) = encode(sha256(s.ticket_secret || sha256(convert_to(o.tenant_id, 'UTF8'))), 'hex'))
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

REVOKE SELECT ON tenantry.shard FROM {workers}, {upkeep};
GRANT SELECT (name) ON tenantry.shard TO {workers}, {upkeep}, {gateway};

GRANT {readers} TO {gateway} WITH INHERIT FALSE;
GRANT USAGE ON SCHEMA tenantry TO {gateway};
GRANT SELECT ON tenantry.members, tenantry.ownership, tenantry.tables, tenantry.horizons, tenantry.queries,
    tenantry.archives, tenantry.deliveries TO {gateway};
GRANT SELECT (tenant_id, active, suspended, token_hash, timeout_ms) ON tenantry.accounts TO {gateway};
GRANT SELECT, UPDATE ON tenantry.read_demand TO {gateway};
GRANT EXECUTE ON FUNCTION tenantry.disk_usage TO {gateway};
