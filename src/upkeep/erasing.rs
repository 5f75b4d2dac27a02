//! Carries out an erasure. Each step commits with its counts, and can be done again after a crash.

use std::sync::Arc;

use anyhow::Context;
use jiff::civil::Date;

use super::{archiving, calendar::day_of};
use crate::{
    archive::Archive,
    plan::Plan,
    routing::{Route, Router},
    store::{
        HOME, Session, alerts,
        archives::{self, Entry},
        derived::{self, begin_settled},
        erasures::{self, Erasure, Selection},
        tables, writes,
    },
};

pub async fn erase(
    db: &mut Session,
    router: &Arc<Router>,
    plan: &Plan,
    secret: &str,
    erasure: &mut Erasure,
) -> anyhow::Result<()> {
    let (request, all_tables) = (erasure.request.clone(), tables::list(db).await?);
    let (tenant, selections): (_, Vec<_>) = (
        request.tenant_id.as_str(),
        all_tables
            .iter()
            .filter_map(|table| {
                Selection::new(
                    table,
                    &request,
                    plan.pipelines.get(&table.name).map_or(&[], |pipeline| &pipeline.spec.columns),
                )
            })
            .collect(),
    );
    let is_narrowed = request.values.is_some() || request.pipeline.is_some();
    erasure.trouble = (selections.is_empty() && is_narrowed)
        .then(|| "no table is that pipeline's and has every column of match".into());
    for selection in &selections {
        match selection.check(db).await {
            Err(error) if writes::is_bad_data(&error) => {
                erasure.trouble = Some(format!("a value of match doesn't fit its column in {}", selection.table.name))
            }
            checked => checked?,
        }
    }
    if erasure.trouble.is_none() {
        for selection in &selections {
            erase_table(db, plan, selection, erasure).await?;
        }
        // Letters that only name the tenant may be on another shard.
        router.forget(HOME);
        let Some(Route::To(home)) = router.route(&[HOME]).await.pop() else {
            anyhow::bail!("the shard with the dead letters of no tenant is not ready")
        };
        let mut home = home.database.session().await?;
        let tx = begin_settled(&mut home, HOME).await?;
        erasure.counts.dead_letters += erasures::erase_dead_letters(&tx, HOME, &request).await?;
        tx.commit().await?;
    }
    let tx = begin_settled(db, tenant).await?;
    if erasure.trouble.is_none() {
        erasure.counts.alerts += alerts::erase(&tx, secret, &request).await?;
        erasure.counts.dead_letters += erasures::erase_dead_letters(&tx, tenant, &request).await?;
    }
    erasure.finished = true;
    Ok(erasure.commit(tx).await?)
}

async fn erase_table(
    db: &mut Session,
    plan: &Plan,
    selection: &Selection<'_>,
    erasure: &mut Erasure,
) -> anyhow::Result<()> {
    let (table, request, mut start) = (selection.table, erasure.request.clone(), i64::MIN);
    let tenant = request.tenant_id.as_str();
    // Archived days first, with their rows that are in the table: a rollup's row is mended only from all of them.
    let days = (request.from.map_or(Date::MIN, day_of), request.before.map_or(Date::MAX, day_of));
    let entries = archives::list(db, &table.name, Some(tenant), days).await?;
    if !entries.is_empty() {
        let archive = plan
            .archive(&table.name)?
            .with_context(|| format!("table {} has archived days, and no pipeline names their bucket", table.name))?;
        for entry in entries {
            erase_file(db, &archive, selection, entry, erasure).await?;
        }
    }
    while start < i64::MAX {
        let tx = begin_settled(db, tenant).await?;
        let (events, derived_rows, end) = selection.erase_chunk(&tx, start).await?;
        (erasure.counts.events, erasure.counts.derived_rows, start) =
            (erasure.counts.events + events, erasure.counts.derived_rows + derived_rows, end);
        erasure.commit(tx).await?;
    }
    let tx = begin_settled(db, tenant).await?;
    erasure.counts.derived_rows += selection.erase_derived(&tx).await?;
    erasure.commit(tx).await?;
    while !table.derived.is_empty() && !derived::backfill(db, table, tenant).await? {}
    Ok(())
}

/// A day that has matching rows comes back into the table, where they are erased and the rollups
/// mended. Retention then takes the rest away again.
async fn erase_file(
    db: &mut Session,
    archive: &Archive,
    selection: &Selection<'_>,
    mut entry: Entry,
    erasure: &mut Erasure,
) -> anyhow::Result<()> {
    let table = selection.table;
    if erasure.request.takes_whole_tables() {
        archive.delete(&entry.key).await?;
        let tx = begin_settled(db, &entry.tenant_id).await?;
        archives::forget(&tx, &table.name, &entry).await?;
        erasure.counts.archived_events += entry.rows;
        return Ok(erasure.commit(tx).await?);
    }
    archiving::make_room(db, table, &entry).await?;
    let archived = archive.events(table, &entry).await?;
    let tx = begin_settled(db, &entry.tenant_id).await?;
    archiving::restore(&tx, table, archived, &entry).await?;
    match selection.erase_day(&tx, entry.day).await? {
        (0, _) => tx.rollback().await?,
        (events, derived_rows) => {
            (erasure.counts.archived_events, erasure.counts.derived_rows) =
                (erasure.counts.archived_events + events, erasure.counts.derived_rows + derived_rows);
            erasure.commit(tx).await?;
            (entry.batch, entry.rows) = (0, 0);
        }
    }
    // Even with no match among its archived rows, the file may hold copies of rows that were just erased.
    archiving::write(db, table, archive, &entry, None).await.map(drop)
}
