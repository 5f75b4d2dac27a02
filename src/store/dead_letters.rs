//! Events that couldn't become rows, kept with their bytes.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Result, Session};

pub struct NewLetter<'a> {
    pub tenant_id: &'a str,
    /// The tenant that the event named, when it is filed under another.
    pub claimed_tenant: Option<&'a str>,
    pub reason: &'a str,
    pub detail: &'a str,
    /// Where in its source the event was, for people.
    pub position: String,
    /// The same for the ledger, if the source has one.
    pub entry: Option<(&'a str, i64)>,
    pub body: &'a [u8],
}

pub async fn insert(db: &Session, pipeline: &str, letters: &[NewLetter<'_>]) -> Result<()> {
    fn column<'a, T>(letters: &'a [NewLetter<'a>], field: impl Fn(&'a NewLetter<'a>) -> T) -> Vec<T> {
        letters.iter().map(field).collect()
    }
    let sql = "INSERT INTO tenantry.dead_letters (pipeline, tenant_id, claimed_tenant, reason, detail, position, stream, sequence, body)
        SELECT $1, * FROM unnest($2::text[], $3::text[], $4::text[], $5::text[], $6::text[], $7::text[], $8::bigint[], $9::bytea[])";
    db.execute(
        &db.prepare_cached(sql).await?,
        &[
            &pipeline,
            &column(letters, |letter| letter.tenant_id),
            &column(letters, |letter| letter.claimed_tenant),
            &column(letters, |letter| letter.reason),
            &column(letters, |letter| letter.detail),
            &column(letters, |letter| letter.position.as_str()),
            &column(letters, |letter| letter.entry.map(|(stream, _)| stream)),
            &column(letters, |letter| letter.entry.map(|(_, sequence)| sequence)),
            &column(letters, |letter| letter.body),
        ],
    )
    .await?;
    Ok(())
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Filter {
    /// Those filed under this tenant, and those of no tenant that name it.
    pub tenant: Option<String>,
    pub reason: Option<String>,
    pub since: Option<Timestamp>,
    /// Leaves out those of no tenant.
    #[serde(skip)]
    pub own_only: bool,
}

#[derive(Clone, Debug)]
pub struct Letter {
    pub tenant_id: String,
    pub time: Timestamp,
    pub id: String,
    pub claimed_tenant: Option<String>,
    pub reason: String,
    pub detail: String,
    pub position: String,
    pub entry: Option<(String, i64)>,
    pub body: Vec<u8>,
}

pub enum Page<'a> {
    Newest,
    /// The oldest after this one.
    After(Option<&'a Letter>),
}

/// Up to `limit` letters or about 8 MiB, of the tenants that this shard owns.
pub async fn list(db: &Session, pipeline: &str, filter: &Filter, page: Page<'_>, limit: i64) -> Result<Vec<Letter>> {
    let (order, after) = match page {
        Page::Newest => ("time DESC", None),
        Page::After(last) => ("tenant_id, time, id", last),
    };
    let sql = format!(
        "SELECT tenant_id, time, id::text AS id_text, claimed_tenant, reason, detail, position, stream, sequence, body FROM (
            SELECT *, sum(octet_length(body)) OVER (ORDER BY {order}) - octet_length(body) AS bytes_before FROM (
                SELECT * FROM tenantry.dead_letters
                WHERE pipeline = $1 AND ($2::text IS NULL OR tenant_id = $2 OR NOT $3 AND tenant_id = '' AND claimed_tenant = $2)
                    AND ($4::text IS NULL OR reason = $4) AND ($5::timestamptz IS NULL OR time >= $5)
                    AND ($6::text IS NULL OR (tenant_id, time, id) > ($6, $7, $8::text::uuid))
                    AND tenant_id IN (SELECT tenant_id FROM tenantry.ownership WHERE owner = (SELECT name FROM tenantry.shard))
                ORDER BY {order} LIMIT $9) page) sized
         WHERE bytes_before < 8 << 20 ORDER BY {order}"
    );
    let (tenant, time, id) =
        (after.map(|last| &last.tenant_id), after.map(|last| last.time), after.map(|last| &last.id));
    let rows = db
        .query(
            &sql,
            &[&pipeline, &filter.tenant, &filter.own_only, &filter.reason, &filter.since, &tenant, &time, &id, &limit],
        )
        .await?;
    let letter = |row: &tokio_postgres::Row| Letter {
        tenant_id: row.get(0),
        time: row.get(1),
        id: row.get(2),
        claimed_tenant: row.get(3),
        reason: row.get(4),
        detail: row.get(5),
        position: row.get(6),
        entry: row.get::<_, Option<String>>(7).zip(row.get(8)),
        body: row.get(9),
    };
    Ok(rows.iter().map(letter).collect())
}

/// Inside a writer's transaction.
pub async fn delete(db: &Session, tenant_id: &str, letters: &[&Letter]) -> Result<()> {
    let (times, ids): (Vec<_>, Vec<_>) = letters.iter().map(|letter| (letter.time, letter.id.as_str())).unzip();
    let sql = "DELETE FROM tenantry.dead_letters
        WHERE tenant_id = $1 AND (time, id) IN (SELECT time, id::uuid FROM unnest($2::timestamptz[], $3::text[]) given (time, id))";
    db.execute(sql, &[&tenant_id, &times, &ids]).await?;
    Ok(())
}

/// Up to 1,000 of the unknown tenants that events have named, in order after `after`.
pub async fn strangers(db: &Session, pipeline: &str, after: &str) -> Result<Vec<String>> {
    let sql = "WITH RECURSIVE named (tenant) AS (
            SELECT $2::text UNION ALL
            SELECT (SELECT min(claimed_tenant) FROM tenantry.dead_letters WHERE reason = 'unknown_tenant' AND pipeline = $1 AND claimed_tenant > tenant)
            FROM named WHERE tenant IS NOT NULL)
        SELECT tenant FROM named WHERE tenant <> $2 LIMIT 1000";
    Ok(db.query(&db.prepare_cached(sql).await?, &[&pipeline, &after]).await?.iter().map(|row| row.get(0)).collect())
}
