//! The ledger that makes a source's events count once: for each tenant and stream, the last position stored.
//! It is written with the rows, and moves with them.

use std::{collections::HashMap, time::Duration};

use super::{Result, Session};

/// The positions of one tenant in one stream that a transaction is about to store.
pub struct Span<'a> {
    pub tenant_id: &'a str,
    pub stream: &'a str,
    pub first: i64,
    pub last: i64,
    /// None keeps the entry for good.
    pub remembered_for: Option<Duration>,
}

/// Inside a writer's transaction. `spans` are distinct, and sorted so that writers can't deadlock.
/// Returns the last position of each before this, where there was one.
pub async fn advance(db: &Session, spans: &[Span<'_>]) -> Result<HashMap<(String, String), i64>> {
    let sql = "WITH advanced AS (
            INSERT INTO tenantry.deliveries AS d (tenant_id, stream, first, last, expires)
            SELECT tenant_id, stream, first, last, now() + make_interval(secs => seconds)
            FROM unnest($1::text[], $2::text[], $3::bigint[], $4::bigint[], $5::float8[]) span (tenant_id, stream, first, last, seconds)
            ON CONFLICT (tenant_id, stream) DO UPDATE SET previous = d.last, last = greatest(d.last, excluded.last),
                first = coalesce(d.first, CASE WHEN excluded.last > d.last THEN greatest(excluded.first, d.last + 1) END)
            RETURNING tenant_id, stream, previous)
        SELECT * FROM advanced WHERE previous IS NOT NULL";
    let (tenants, streams): (Vec<_>, Vec<_>) = spans.iter().map(|span| (span.tenant_id, span.stream)).unzip();
    let (firsts, lasts): (Vec<_>, Vec<_>) = spans.iter().map(|span| (span.first, span.last)).unzip();
    let seconds: Vec<_> = spans.iter().map(|span| span.remembered_for.map(|time| time.as_secs_f64())).collect();
    let rows = db.query(&db.prepare_cached(sql).await?, &[&tenants, &streams, &firsts, &lasts, &seconds]).await?;
    Ok(rows.iter().map(|row| ((row.get(0), row.get(1)), row.get(2))).collect())
}

/// Inside a writer's transaction: takes a position for a dead letter's replay, so that its source can't
/// store it as well. False if the source, sending it again after the Tenant was made, got there first.
pub async fn reserve(db: &Session, tenant_id: &str, stream: &str, position: i64) -> Result<bool> {
    let sql = "INSERT INTO tenantry.deliveries AS d (tenant_id, stream, last) VALUES ($1, $2, $3)
        ON CONFLICT (tenant_id, stream) DO UPDATE SET last = greatest(d.last, $3) 
        RETURNING (first IS NULL OR first > $3) AND (own_before @> $3::bigint) IS NOT TRUE";
    Ok(db.query_one(&db.prepare_cached(sql).await?, &[&tenant_id, &stream, &position]).await?.get(0))
}

/// Those of `streams` that the ledger has for the tenant.
pub async fn known(db: &Session, tenant_id: &str, streams: &[String]) -> Result<Vec<String>> {
    let sql = "SELECT stream FROM tenantry.deliveries WHERE tenant_id = $1 AND stream = ANY ($2)";
    Ok(db.query(&db.prepare_cached(sql).await?, &[&tenant_id, &streams]).await?.iter().map(|row| row.get(0)).collect())
}

/// Deletes expired entries, of the tenants that this shard owns and no move holds.
pub async fn expire(db: &mut Session) -> Result<()> {
    let tx = db.transaction().await?;
    let fences = "SELECT tenant_id FROM tenantry.fences WHERE closed_until <= clock_timestamp()
        AND tenant_id IN (SELECT tenant_id FROM tenantry.deliveries WHERE expires < now() LIMIT 50000) FOR KEY SHARE SKIP LOCKED";
    let tenants: Vec<String> = tx.query(fences, &[]).await?.iter().map(|row| row.get(0)).collect();
    let delete = "DELETE FROM tenantry.deliveries WHERE ctid = ANY (ARRAY(
        SELECT d.ctid FROM tenantry.deliveries d JOIN tenantry.ownership USING (tenant_id)
        WHERE expires < now() AND tenant_id = ANY ($1) AND owner = (SELECT name FROM tenantry.shard)
        LIMIT 50000 FOR UPDATE OF d SKIP LOCKED))";
    if !tenants.is_empty() {
        tx.execute(delete, &[&tenants]).await?;
    }
    Ok(tx.commit().await?)
}
