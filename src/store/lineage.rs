//! A shard that was restored, or whose standby was promoted, may have lost its last commits, and with them the
//! news that a tenant left. It refuses every tenant until its epochs have been compared with the other shards'.

use std::collections::HashMap;

use super::{
    Database, Error, Result, Session, arrivals,
    departures::{self, Attempt, Stage},
    logins,
    ownership::{self, Ownership},
    publications, subscriptions,
};

pub async fn is_trusted(db: &Session) -> Result<bool> {
    Ok(db.query_one(&db.prepare_cached("SELECT tenantry.is_trusted()").await?, &[]).await?.get(0))
}

pub async fn require_trusted(db: &Session, shard: &str) -> Result<()> {
    let refusal = || {
        Error::Blocked(format!("shard {shard} has failed over or was restored, and isn't compared with the others yet"))
    };
    is_trusted(db).await?.then_some(()).ok_or_else(refusal)
}

/// Notes this start of a server that is trusted, which makes the check quick.
pub async fn confirm(db: &Session) -> Result<()> {
    let sql = "UPDATE tenantry.shard SET trusted_start = pg_postmaster_start_time() WHERE trusted_start <> pg_postmaster_start_time() AND tenantry.is_trusted()";
    Ok(db.batch_execute(sql).await?)
}

/// Compares the shard with `peers`, which must be all the others, and lets it serve again.
pub async fn readmit(shard: &Database, peers: &[Database]) -> Result<()> {
    // Held throughout, so that a second failover meanwhile isn't let in with the first.
    let db = shard.session().await?;
    for peer in peers {
        interrupt_copies(shard, peer, true).await?;
        interrupt_copies(peer, shard, false).await?;
    }
    settle_rivals(&[peers, std::slice::from_ref(shard)].concat()).await?;
    Ok(db
        .batch_execute(
            "UPDATE tenantry.shard SET lineage = tenantry.lineage(), trusted_start = pg_postmaster_start_time()",
        )
        .await?)
}

/// One side may now lack what the other has seen, so a copy that wasn't cut over must start again.
async fn interrupt_copies(source: &Database, target: &Database, is_source_in_doubt: bool) -> Result<()> {
    let (from, mut to) = (source.session().await?, target.session().await?);
    let receiving = "SELECT coalesce(o.tenant_id, ''), key, a.epoch FROM tenantry.arrivals a LEFT JOIN tenantry.ownership o USING (key)
        WHERE source = $1 AND stage = 'receiving'";
    for row in to.query(receiving, &[&source.shard]).await? {
        let attempt = Attempt { tenant_id: row.get(0), key: row.get(1), epoch: row.get(2) };
        subscriptions::drop_up_to(&mut to, &attempt).await?;
        match departures::of_attempt(&from, &attempt).await?.filter(|departure| departure.stage == Stage::Committed) {
            // No mover will come back for it. Without the last marker the copy isn't whole, and stays unowned.
            Some(departure) if departure.finished => {
                if let Some((marker, note)) = departure.marker.zip(ownership::get(&from, &attempt.tenant_id).await?) {
                    unless_stale(arrivals::crown(&to, &attempt, marker, &note).await)?;
                    unless_stale(arrivals::settle(&mut to, &attempt).await)?;
                }
            }
            // A mover that saw the lost cutover can then no longer crown the target.
            None if is_source_in_doubt => {
                to.execute(
                    "UPDATE tenantry.ownership SET marker = 0 WHERE key = $1 AND epoch = $2",
                    &[&attempt.key, &attempt.epoch],
                )
                .await?;
            }
            _ => {}
        }
    }
    Ok(())
}

fn unless_stale(result: Result<()>) -> Result<()> {
    result.or_else(|error| if matches!(error, Error::Stale) { Ok(()) } else { Err(error) })
}

/// A shard that says that it owns a tenant gives way to any word of a higher epoch.
pub async fn settle_rivals(fleet: &[Database]) -> Result<()> {
    let (mut claims, mut newest) = (Vec::new(), HashMap::<String, Ownership>::new());
    for database in fleet {
        for row in ownership::all(&database.session().await?).await? {
            if newest.get(&row.tenant_id).is_none_or(|known| known.epoch < row.epoch) {
                newest.insert(row.tenant_id.clone(), row.clone());
            }
            claims.extend((row.owner == database.shard).then_some((row, database)));
        }
    }
    for (claim, database) in claims {
        if let Some(winner) = newest.get(&claim.tenant_id).filter(|winner| winner.epoch > claim.epoch) {
            give_way(database, &claim, winner).await?;
        }
    }
    Ok(())
}

/// If what it lost was the cutover of its own move, that move goes on to clean up. Otherwise its rows stay.
async fn give_way(database: &Database, claim: &Ownership, winner: &Ownership) -> Result<()> {
    // A move that went on between the two readings has changed the epoch already.
    let sql = "WITH yielded AS (
            UPDATE tenantry.ownership SET owner = $3, epoch = $4::bigint + ($3 = owner)::integer, move_id = NULL WHERE key = $1 AND epoch = $2 RETURNING key),
        committed AS (
            UPDATE tenantry.departures SET stage = 'committed', marker = $5
            WHERE key IN (TABLE yielded) AND epoch = $2 AND epoch + 1 = $4 AND target = $3 RETURNING move_id)
        UPDATE tenantry.departures SET stage = 'failed', cause = 'the source was restored to an earlier time', finished_at = now()
        WHERE key IN (TABLE yielded) AND finished_at IS NULL AND move_id NOT IN (TABLE committed) RETURNING epoch";
    let db = database.session().await?;
    for row in db.query(sql, &[&claim.key, &claim.epoch, &winner.owner, &winner.epoch, &winner.marker]).await? {
        publications::unpublish(
            &db,
            &Attempt { tenant_id: claim.tenant_id.clone(), key: claim.key.clone(), epoch: row.get(0) },
        )
        .await?;
    }
    logins::sync(database, &claim.tenant_id).await
}

/// Where this server's WAL has got.
pub async fn position(db: &Session) -> Result<i64> {
    Ok(db
        .query_one(&db.prepare_cached("SELECT (pg_current_wal_flush_lsn() - '0/0')::bigint").await?, &[])
        .await?
        .get(0))
}

/// Whether every standby that is connected would still have all up to `position` if it were promoted.
pub async fn standbys_have(db: &Session, position: i64) -> Result<bool> {
    let sql = "SELECT NOT EXISTS (SELECT FROM pg_stat_replication r WHERE replay_lsn IS NOT NULL AND flush_lsn - '0/0' < $1::bigint
        AND NOT EXISTS (SELECT FROM pg_replication_slots WHERE active_pid = r.pid AND slot_type = 'logical'))";
    Ok(db.query_one(&db.prepare_cached(sql).await?, &[&position]).await?.get(0))
}
