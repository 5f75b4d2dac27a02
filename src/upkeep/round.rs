//! One pass over one shard. Each kind of work does a bounded part, so that none starves the others.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use tokio_postgres::error::SqlState;

use super::{archiving, calendar, erasing, patience::Patience, sorting};
use crate::{
    api::IngestPipelineSpec,
    archive::Archive,
    bucket,
    plan::Plan,
    routing::Router,
    schema::{Shape, Table},
    store::{self, Database, Session, archives, derived, erasures, seals, sessions, tables, writes},
};

const BACKFILL_TURN: Duration = Duration::from_secs(10);

pub struct Caretaker {
    pub plan: Plan,
    pub router: Arc<Router>,
    /// Keeps tenants from guessing the name of upkeep's lock.
    pub secret: String,
    /// Between two rounds that found nothing to do.
    pub rest: Duration,
    /// By shard and table.
    pub memory: HashMap<(String, String), Memory>,
}

#[derive(Default)]
pub struct Memory {
    patience: Patience,
    growth: sorting::Growth,
    /// When each rollup's old rows were last deleted.
    expired_at: HashMap<String, Instant>,
}

/// What is wrong, by table.
pub type Troubles = BTreeMap<String, String>;

/// A move or a busy table only puts work off, and is no trouble.
fn trouble(error: &anyhow::Error) -> Option<String> {
    let is_passing = |error: &store::Error| {
        matches!(error, store::Error::Stale)
            || error.is(&SqlState::LOCK_NOT_AVAILABLE)
            || error.is(&SqlState::T_R_DEADLOCK_DETECTED)
    };
    (!error.downcast_ref().is_some_and(is_passing)).then(|| bucket::describe(error))
}

impl Caretaker {
    /// True if there may be more to do at once.
    pub async fn visit(&mut self, shard: &Database, troubles: &mut Troubles) -> store::Result<bool> {
        let mut db = shard.session().await?;
        // The lock is on the session that does the work, so that it ends with it.
        sessions::allow_slow_transactions(&db).await?;
        if !sessions::try_lock(&db, &self.secret).await? {
            return Ok(false);
        }
        let visited = self.tend(&mut db, &shard.shard, troubles).await;
        sessions::unlock_all(&db).await?;
        visited
    }

    async fn tend(&mut self, db: &mut Session, shard: &str, troubles: &mut Troubles) -> store::Result<bool> {
        seals::discard_sorted_copy(db).await?;
        seals::unseal_all(db).await?;
        for erasure in erasures::unfinished(db).await? {
            self.erase(db, erasure).await?;
        }
        let mut is_busy = false;
        for table in tables::list(db).await? {
            let memory = self.memory.entry((shard.into(), table.name.clone())).or_default();
            let mut note = |outcome: anyhow::Result<bool>| match outcome {
                Ok(more) => is_busy |= more,
                Err(error) => troubles.extend(
                    trouble(&error).map(|trouble| (table.name.clone(), format!("on shard {shard}: {trouble}"))),
                ),
            };
            let backfilling = backfill(db, &table).await;
            // Retention waits for a backfill, which needs the rows that it would drop.
            // One tenant's values that no rollup can sum hold up nobody else.
            let is_filled = backfilling
                .as_ref()
                .map_or_else(|error| error.downcast_ref().is_some_and(writes::is_bad_data), |is_left| !is_left);
            note(backfilling);
            if let Some(pipeline) = self.plan.pipelines.get(&table.name) {
                note(expire_rollups(db, &table, &pipeline.spec, memory).await);
                if is_filled && !seals::is_in_move(db).await? {
                    note(
                        async { retain(db, &table, &pipeline.spec, self.plan.archive(&table.name)?, memory).await }
                            .await,
                    );
                }
            }
            if !seals::is_in_move(db).await? {
                memory.growth.quiet_for = self.rest;
                note(sorting::sort_one(db, &table, &mut memory.patience, &mut memory.growth).await.map_err(Into::into));
            }
        }
        Ok(is_busy)
    }

    async fn erase(&self, db: &mut Session, mut erasure: erasures::Erasure) -> store::Result<()> {
        let Some(trouble) = erasing::erase(db, &self.router, &self.plan, &self.secret, &mut erasure)
            .await
            .err()
            .as_ref()
            .and_then(trouble)
        else {
            return Ok(());
        };
        erasures::note_trouble(db, &erasure, &trouble).await
    }
}

/// True if some tenant is left.
async fn backfill(db: &mut Session, table: &Table) -> anyhow::Result<bool> {
    let (started, mut outcome) = (Instant::now(), Ok(false));
    for tenant in derived::unfilled(db, table).await? {
        loop {
            match derived::backfill(db, table, &tenant).await {
                _ if started.elapsed() > BACKFILL_TURN => return Ok(true),
                Ok(false) => continue,
                Ok(true) => {}
                Err(error) if writes::is_bad_data(&error) && outcome.is_err() => {}
                Err(error) => outcome = Err(error.into()),
            }
            break;
        }
    }
    outcome
}

async fn expire_rollups(
    db: &Session,
    table: &Table,
    spec: &IngestPipelineSpec,
    memory: &mut Memory,
) -> anyhow::Result<bool> {
    let mut is_left = false;
    for (name, retention) in table.rollup_retentions(spec) {
        let Some(Shape::Rollup { seconds, .. }) =
            table.derived.iter().find(|derived| derived.name == name).map(|derived| &derived.shape)
        else {
            continue;
        };
        if memory
            .expired_at
            .get(&name)
            .is_none_or(|at| at.elapsed() > (retention.0 / 20).min(Duration::from_secs(3600)))
        {
            // A row goes once the whole of its interval is past retention.
            let cutoff = Timestamp::from_second(
                (Timestamp::now().as_second() - retention.0.as_secs() as i64 - seconds).max(-(1 << 35)),
            )?;
            match derived::expire(db, &name, cutoff).await? {
                true => _ = memory.expired_at.insert(name, Instant::now()),
                false => is_left = true,
            }
        }
    }
    Ok(is_left)
}

/// Brings back the days that are asked for, and lets the oldest day go that is past retention.
async fn retain(
    db: &mut Session,
    table: &Table,
    spec: &IngestPipelineSpec,
    archive: Option<Archive>,
    memory: &mut Memory,
) -> anyhow::Result<bool> {
    for (archive, days) in archive.iter().cycle().zip(spec.restored_days()) {
        for entry in
            archives::list(db, &table.name, None, (days.from, days.to)).await?.iter().filter(|entry| entry.batch > 0)
        {
            archiving::make_room(db, table, entry).await?;
            let events = archive.events(table, entry).await?;
            let tx = derived::begin_settled(db, &entry.tenant_id).await?;
            archiving::restore(&tx, table, events, entry).await?;
            tx.commit().await?;
        }
    }
    let now = Timestamp::now();
    let mut kept = None;
    // A day that can't go holds up no later one.
    for starts in
        calendar::expired(table, spec, &seals::partitions(db, &table.name, now.as_second()).await?, now).iter().take(5)
    {
        let is_dropped = match &archive {
            Some(archive) => archiving::archive_and_drop(db, table, archive, starts, &mut memory.patience).await?,
            None => archiving::drop_partitions(db, table, starts, None, &mut memory.patience).await?,
        };
        if is_dropped {
            tracing::info!(
                table = table.name,
                starts = starts.first(),
                archived = archive.is_some(),
                "dropped partitions"
            );
            return Ok(true);
        } else if seals::is_in_move(db).await? || !tables::list(db).await?.contains(table) {
            return Ok(false);
        }
        kept = kept.or(Some(calendar::day_of(Timestamp::from_second(starts[0])?)));
    }
    kept.map_or(Ok(false), |day| {
        Err(anyhow::anyhow!("{day} is past retention, but late rows keep coming or queries keep its table busy"))
    })
}
