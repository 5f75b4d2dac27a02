//! The catalog of archived days, and events on their way out of a table and back in.

use deadpool_postgres::GenericClient;
use futures::{Stream, TryStreamExt};
use jiff::{Timestamp, civil::Date, tz::TimeZone};
use tokio_postgres::types::ToSql;

use super::{Error, Result, Session, Transaction, derived, identifier, literal, tables};
use crate::{
    api::ColumnType,
    schema::{Table, sql_type},
};

/// One value of an event. Types that Parquet has no exact form for are text.
#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    Null,
    Boolean(bool),
    Integer(i64),
    Double(f64),
    Time(Timestamp),
    Text(String),
}

/// In the order of `Table::all_columns`.
pub type Event = Vec<Cell>;

/// One tenant's file for one day.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub tenant_id: String,
    pub day: Date,
    pub key: String,
    /// The file's rows up to this batch have left the table, and there are `rows` of them.
    pub batch: i64,
    pub rows: i64,
}

const COLUMNS: &str = "tenant_id, day, key, batch, rows";

fn entry(row: &tokio_postgres::Row) -> Entry {
    Entry { tenant_id: row.get(0), day: row.get(1), key: row.get(2), batch: row.get(3), rows: row.get(4) }
}

/// The entries of the days from `first` to `last`, by day. Without a tenant, those of all that this shard owns.
pub async fn list(
    db: &impl GenericClient,
    table: &str,
    tenant_id: Option<&str>,
    (first, last): (Date, Date),
) -> Result<Vec<Entry>> {
    let sql = format!(
        "SELECT {COLUMNS} FROM tenantry.archives
         WHERE table_name = $1 AND ($2::text IS NULL OR tenant_id = $2) AND day BETWEEN $3 AND $4 
            AND tenant_id IN (SELECT tenant_id FROM tenantry.ownership WHERE owner = (SELECT name FROM tenantry.shard)) ORDER BY day"
    );
    Ok(db
        .query(&sql, &[&table, &tenant_id, &first.max(Date::constant(1, 1, 1)), &last])
        .await?
        .iter()
        .map(entry)
        .collect())
}

pub async fn has_any(db: &Session, tenant_id: &str) -> Result<bool> {
    Ok(db.query_opt("SELECT FROM tenantry.archives WHERE tenant_id = $1 LIMIT 1", &[&tenant_id]).await?.is_some())
}

/// Records a file before it is written, so that an erasure finds it whatever happens next.
pub async fn open(db: &mut Session, table: &str, tenant_id: &str, day: Date, key: &str) -> Result<Entry> {
    let tx = derived::begin_settled(db, tenant_id).await?;
    let sql = format!(
        "INSERT INTO tenantry.archives AS a VALUES ($1, $2, $3, $4) ON CONFLICT (tenant_id, table_name, day) DO UPDATE SET key = a.key RETURNING {COLUMNS}"
    );
    let opened = entry(&tx.query_one(&tx.prepare_cached(&sql).await?, &[&tenant_id, &table, &day, &key]).await?);
    tx.commit().await?;
    Ok(opened)
}

/// In the transaction that drops their rows: each file's next batch has left the table.
pub async fn commit(tx: &Transaction<'_>, table: &str, written: &[(&Entry, i64)]) -> Result<()> {
    let (tenants, days): (Vec<_>, Vec<_>) = written.iter().map(|(entry, _)| (&entry.tenant_id, entry.day)).unzip();
    let (batches, rows): (Vec<_>, Vec<_>) = written.iter().map(|(entry, rows)| (entry.batch, *rows)).unzip();
    let sql = "UPDATE tenantry.archives a SET batch = a.batch + 1, rows = w.rows
        FROM unnest($2::text[], $3::date[], $4::bigint[], $5::bigint[]) w (tenant_id, day, batch, rows)
        WHERE a.table_name = $1 AND (a.tenant_id, a.day, a.batch) = (w.tenant_id, w.day, w.batch)";
    Error::unless(tx.execute(sql, &[&table, &tenants, &days, &batches, &rows]).await? == written.len() as u64)
}

pub async fn forget(tx: &Transaction<'_>, table: &str, entry: &Entry) -> Result<()> {
    let sql = "DELETE FROM tenantry.archives WHERE (tenant_id, table_name, day, batch) = ($1, $2, $3, $4)";
    Error::unless(tx.execute(sql, &[&entry.tenant_id, &table, &entry.day, &entry.batch]).await? == 1)
}

/// A condition for rows in exactly these partitions, and none that is made between them.
fn within(table: &Table, starts: &[i64]) -> String {
    let time = |second: i64| Timestamp::from_second(second).unwrap_or_default();
    let ranges: Vec<_> = starts
        .iter()
        .map(|start| format!("time >= '{}' AND time < '{}'", time(*start), time(start + table.partition_seconds)))
        .collect();
    format!("({})", ranges.join(" OR "))
}

/// Each tenant and day that has rows in the partitions. With `only`, of those tenants.
pub async fn days(db: &Session, table: &Table, starts: &[i64], only: Option<&[String]>) -> Result<Vec<(String, Date)>> {
    let sql = format!(
        "SELECT DISTINCT tenant_id, time::date FROM {} WHERE {} AND ($1::text[] IS NULL OR tenant_id = ANY ($1))",
        tables::qualified(table),
        within(table, starts)
    );
    Ok(db.query(&sql, &[&only]).await?.iter().map(|row| (row.get(0), row.get(1))).collect())
}

/// The columns of `Table::all_columns`, as `event` reads them.
pub(super) fn selection(table: &Table) -> String {
    let spell = |(name, kind): (&str, ColumnType)| match kind {
        ColumnType::Numeric | ColumnType::Uuid | ColumnType::Json => format!("{}::text", identifier(name)),
        ColumnType::Inet => format!("abbrev({})", identifier(name)),
        _ => identifier(name),
    };
    table.all_columns().into_iter().map(spell).collect::<Vec<_>>().join(", ")
}

pub(super) fn event(row: &tokio_postgres::Row, kinds: &[ColumnType]) -> Event {
    let cell = |(index, kind): (usize, &ColumnType)| match kind {
        ColumnType::Boolean => row.get::<_, Option<_>>(index).map(Cell::Boolean),
        ColumnType::Bigint => row.get::<_, Option<_>>(index).map(Cell::Integer),
        ColumnType::Double => row.get::<_, Option<_>>(index).map(Cell::Double),
        ColumnType::Timestamp => row.get::<_, Option<_>>(index).map(Cell::Time),
        _ => row.get::<_, Option<_>>(index).map(Cell::Text),
    };
    kinds.iter().enumerate().map(|column| cell(column).unwrap_or(Cell::Null)).collect()
}

/// The entry's events that are in the table, by time and id. With `starts`, only those of these partitions.
pub async fn events(
    db: &Session,
    table: &Table,
    entry: &Entry,
    starts: Option<&[i64]>,
) -> Result<impl Stream<Item = Result<Event>> + use<>> {
    let sql = format!(
        "SELECT {} FROM {} WHERE tenant_id = {} AND time >= '{day}' AND time < '{day}'::timestamptz + '24h' AND {} ORDER BY time{}",
        selection(table),
        tables::qualified(table),
        literal(&entry.tenant_id),
        starts.map_or("true".into(), |starts| within(table, starts)),
        if table.has_id { ", id" } else { "" },
        day = entry.day,
    );
    let kinds: Vec<_> = table.all_columns().into_iter().map(|(_, kind)| kind).collect();
    Ok(db.query_raw(&sql, [0; 0]).await?.map_ok(move |row| event(&row, &kinds)).err_into())
}

/// Makes the table the truth for the entry's day. The transaction must then insert the file's rows.
pub async fn begin_restore(tx: &Transaction<'_>, table: &Table, entry: &Entry) -> Result<()> {
    let sql =
        "UPDATE tenantry.archives SET batch = 0, rows = 0 WHERE (tenant_id, table_name, day, batch) = ($1, $2, $3, $4)";
    Error::unless(tx.execute(sql, &[&entry.tenant_id, &table.name, &entry.day, &entry.batch]).await? == 1)?;
    // The rollups counted these rows when they first came.
    tx.batch_execute("SET LOCAL tenantry.restoring = on").await?;
    derived::refill(tx, table, &entry.tenant_id).await
}

pub async fn insert(tx: &Transaction<'_>, table: &Table, events: &[Event]) -> Result<()> {
    let columns = table.all_columns();
    let spell = |cell: &Cell| match cell {
        Cell::Null => None,
        Cell::Boolean(truth) => Some(truth.to_string()),
        Cell::Integer(number) => Some(number.to_string()),
        Cell::Double(number) => Some(format!("{number:e}")),
        Cell::Time(time) => Some(match time.to_zoned(TimeZone::UTC).year() {
            year @ ..=0 => format!("{:04}{} BC", 1 - year, time.strftime("-%m-%d %H:%M:%S%.f+00")),
            _ => time.to_string(),
        }),
        Cell::Text(text) => Some(text.clone()),
    };
    let arrays: Vec<Vec<_>> =
        (0..columns.len()).map(|index| events.iter().map(|event| spell(&event[index])).collect()).collect();
    let unnested: Vec<_> =
        columns.iter().zip(1..).map(|((_, kind), n)| format!("${n}::text[]::{}[]", sql_type(*kind))).collect();
    let sql = format!(
        "INSERT INTO {} ({}) SELECT * FROM unnest({}) ON CONFLICT DO NOTHING",
        tables::qualified(table),
        tables::column_list(table),
        unnested.join(", ")
    );
    tx.execute(&sql, &arrays.iter().map(|array| array as &(dyn ToSql + Sync)).collect::<Vec<_>>()).await?;
    Ok(())
}
