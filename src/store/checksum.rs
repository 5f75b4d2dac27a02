//! A count and a hash of one tenant's rows in each table, taken in a snapshot.

use tokio_postgres::IsolationLevel;

use super::{Result, Session, Transaction, literal, tables};
use crate::schema::Table;

const OWN_TABLES: [(&str, &str); 2] = [
    (
        "tenantry.accounts",
        "tenant_id, holder, active, suspended, token_hash, password_hash, verifier, connections, timeout_ms, ingest_rate",
    ),
    ("tenantry.dead_letters", "tenant_id, time, id, pipeline, claimed_tenant, reason, detail, position, body"),
];

#[derive(Debug, PartialEq, Eq)]
pub struct Checksum {
    pub table: String,
    pub rows: i64,
    hash: String,
}

pub struct Snapshot<'a>(Transaction<'a>);

pub async fn snapshot(db: &mut Session) -> Result<Snapshot<'_>> {
    let tx = db.build_transaction().isolation_level(IsolationLevel::RepeatableRead).read_only(true).start().await?;
    // The first query fixes the snapshot.
    tx.batch_execute("SELECT 1").await?;
    Ok(Snapshot(tx))
}

impl Snapshot<'_> {
    /// The pipelines' tables first, in the order given.
    pub async fn checksums(self, tenant_id: &str, pipelines: &[Table]) -> Result<Vec<Checksum>> {
        let pipelines = pipelines.iter().map(|table| (tables::qualified(table), tables::column_list(table)));
        let mut sums = Vec::new();
        for (table, columns) in pipelines.chain(OWN_TABLES.map(|(table, columns)| (table.into(), columns.into()))) {
            // Rows are hashed as text, since hash_record_extended misses swapped values.
            let sql = format!(
                "SELECT count(*), coalesce(sum(hashtextextended(ROW({columns})::text, 0)), 0)::text FROM {table} WHERE tenant_id = {}",
                literal(tenant_id)
            );
            let row = self.0.query_one(&sql, &[]).await?;
            sums.push(Checksum { table, rows: row.get(0), hash: row.get(1) });
        }
        self.0.commit().await?;
        Ok(sums)
    }
}
