//! Moves events between a table and its archive, with no gap and no duplicate.
//!
//! A day's file is written anew from its archived rows and, as the next batch, the table's. That batch
//! counts only once the catalog says so, which it does in the transaction that drops the partitions.

use std::{cmp::Ordering, collections::BTreeMap, pin::pin};

use futures::TryStreamExt;

use super::{calendar::midnight, patience::Patience};
use crate::{
    archive::{Archive, file::Writer},
    schema::Table,
    store::{
        self, Session, Transaction,
        archives::{self, Cell, Entry, Event},
        partitions, seals, tables,
    },
};

/// Late rows have their tenants' files written again this often, before the partitions are left for later.
const PASSES: u32 = 10;
const RESTORED_BYTES: usize = 4 << 20;

/// True if the partitions were dropped.
pub async fn archive_and_drop(
    db: &mut Session,
    table: &Table,
    archive: &Archive,
    starts: &[i64],
    patience: &mut Patience,
) -> anyhow::Result<bool> {
    for partition in starts {
        seals::seal(db, &table.name, *partition).await?;
    }
    let (mut written, mut touched) = (BTreeMap::new(), None::<Vec<String>>);
    for _ in 0..PASSES {
        written.retain(|(tenant, _), _| touched.as_ref().is_some_and(|touched| !touched.contains(tenant)));
        for (tenant, day) in archives::days(db, table, starts, touched.as_deref()).await? {
            let entry = archives::open(db, &table.name, &tenant, day, &archive.key(&table.name, &tenant, day)).await?;
            let rows = write(db, table, archive, &entry, Some(starts)).await?;
            written.insert((tenant, day), (entry, rows));
        }
        let files: Vec<_> = written.values().map(|(entry, rows)| (entry, *rows)).collect();
        if drop_partitions(db, table, starts, Some(&files), patience).await? {
            return Ok(true);
        }
        touched = Some(seals::take_touched(db, &table.name, starts).await?);
        if touched.as_ref().is_some_and(Vec::is_empty) {
            break;
        }
    }
    Ok(false)
}

/// With `files`, only if no row has changed since they were written. Never if the table has changed,
/// since a new rollup or column needs these rows first.
pub async fn drop_partitions(
    db: &mut Session,
    table: &Table,
    starts: &[i64],
    files: Option<&[(&Entry, i64)]>,
    patience: &mut Patience,
) -> store::Result<bool> {
    let attempt = async |insist| {
        let tx = db.transaction().await?;
        archives::commit(&tx, &table.name, files.unwrap_or_default()).await?;
        let is_dropped = seals::drop_partitions(&tx, &table.name, starts, files.is_some(), insist).await?
            && tables::list(&tx).await?.contains(table);
        if is_dropped {
            tx.commit().await?
        } else {
            tx.rollback().await?
        }
        Ok(Some(is_dropped))
    };
    Ok(patience.persist(attempt).await? == Some(true))
}

/// Writes the entry's file, and returns its rows. With `starts`, only those partitions' rows are added.
pub async fn write(
    db: &Session,
    table: &Table,
    archive: &Archive,
    entry: &Entry,
    starts: Option<&[i64]>,
) -> anyhow::Result<i64> {
    let (mut archived, mut writer) = (archive.events(table, entry).await?, Writer::new(table)?);
    let (mut old, mut stored) = (archived.next().transpose()?, pin!(archives::events(db, table, entry, starts).await?));
    while let Some(event) = stored.try_next().await? {
        while let Some((earlier, batch)) = old.take_if(|(earlier, _)| order(table, earlier, &event).is_lt()) {
            writer.push(earlier, batch)?;
            old = archived.next().transpose()?;
        }
        // An event that came again after its partition had gone got past the table's unique index.
        let is_repeat =
            |(same, _): &(Event, i64)| table.has_id && event[2] != Cell::Null && order(table, same, &event).is_eq();
        if !old.as_ref().is_some_and(is_repeat) {
            writer.push(event, entry.batch + 1)?;
        }
    }
    for row in old.map(Ok).into_iter().chain(archived) {
        let (event, batch) = row?;
        writer.push(event, batch)?;
    }
    archive.upload(&entry.key, table, writer).await
}

/// By time and then id, with no id last, as PostgreSQL gives them.
pub fn order(table: &Table, a: &Event, b: &Event) -> Ordering {
    fn key<'a>(table: &Table, event: &'a Event) -> (Option<jiff::Timestamp>, bool, &'a str) {
        let time = if let Cell::Time(time) = event[1] { Some(time) } else { None };
        match &event[2] {
            Cell::Text(id) if table.has_id => (time, false, id),
            _ => (time, true, ""),
        }
    }
    key(table, a).cmp(&key(table, b))
}

/// Outside any transaction, since making a partition holds up whoever makes another.
pub async fn make_room(db: &Session, table: &Table, entry: &Entry) -> anyhow::Result<()> {
    let (start, seconds) = (midnight(entry.day), table.partition_seconds);
    for starts in (start.div_euclid(seconds) * seconds..start + 86_400).step_by(seconds as usize) {
        partitions::ensure(db, &table.name, starts, None).await?;
    }
    Ok(())
}

/// Puts the entry's archived rows back into the table. Its file stays, as a copy.
pub async fn restore(
    tx: &Transaction<'_>,
    table: &Table,
    events: impl Iterator<Item = anyhow::Result<(Event, i64)>>,
    entry: &Entry,
) -> anyhow::Result<()> {
    archives::begin_restore(tx, table, entry).await?;
    let (mut pending, mut bytes) = (Vec::new(), 0);
    for row in events {
        let (event, _) = row?;
        bytes += event
            .iter()
            .map(|cell| size_of::<Cell>() + if let Cell::Text(text) = cell { text.len() } else { 0 })
            .sum::<usize>();
        pending.push(event);
        if bytes >= RESTORED_BYTES {
            archives::insert(tx, table, &std::mem::take(&mut pending)).await?;
            bytes = 0;
        }
    }
    Ok(archives::insert(tx, table, &pending).await?)
}
