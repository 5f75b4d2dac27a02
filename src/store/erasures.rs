//! Erasures: the operator files one on its tenant's shard, and upkeep carries it out there.

use jiff::civil::Date;
use tokio_postgres::types::Json;

use super::{Result, Session, Transaction, derived, fence, identifier, literal, tables};
use crate::{
    api::{Column, Erased, ErasureSpec},
    schema::{Derived, Merge, Shape, Table, sql_type},
};

pub struct Erasure {
    pub id: String,
    pub request: ErasureSpec,
    pub counts: Erased,
    /// Why it is stuck or, once finished, why it was refused.
    pub trouble: Option<String>,
    pub finished: bool,
}

const SELECT: &str = "SELECT id, request, counts, trouble, finished FROM tenantry.erasures";

fn erasure(row: &tokio_postgres::Row) -> Result<Erasure> {
    let (Json(request), Json(counts)) = (row.try_get(1)?, row.try_get(2)?);
    Ok(Erasure { id: row.get(0), request, counts, trouble: row.get(3), finished: row.get(4) })
}

/// Files it unless it is filed, and returns how far it is.
pub async fn file(db: &mut Session, id: &str, request: &ErasureSpec) -> Result<Erasure> {
    let tx = db.transaction().await?;
    fence::enter(&tx, &request.tenant_id).await?;
    let insert = "INSERT INTO tenantry.erasures SELECT $1, $2, $3 WHERE NOT EXISTS (SELECT FROM tenantry.erasures WHERE (tenant_id, id) = ($1, $2))";
    tx.execute(insert, &[&request.tenant_id, &id, &Json(request)]).await?;
    let filed = erasure(
        &tx.query_one(&format!("{SELECT} WHERE (tenant_id, id) = ($1, $2)"), &[&request.tenant_id, &id]).await?,
    );
    tx.commit().await?;
    filed
}

/// Lets an erasure with this id be filed again.
pub async fn remove(db: &Session, tenant_id: &str, id: &str) -> Result<()> {
    db.execute(
        "DELETE FROM tenantry.erasures WHERE tenant_id IN (SELECT tenantry.settled(ARRAY[$1])) AND id = $2",
        &[&tenant_id, &id],
    )
    .await?;
    Ok(())
}

pub async fn unfinished(db: &Session) -> Result<Vec<Erasure>> {
    let sql = format!(
        "{SELECT} WHERE NOT finished AND tenant_id IN (SELECT tenant_id FROM tenantry.ownership WHERE owner = (SELECT name FROM tenantry.shard))"
    );
    db.query(&db.prepare_cached(&sql).await?, &[]).await?.iter().map(erasure).collect()
}

pub async fn note_trouble(db: &Session, erasure: &Erasure, trouble: &str) -> Result<()> {
    let sql =
        "UPDATE tenantry.erasures SET trouble = $3 WHERE tenant_id IN (SELECT tenantry.settled(ARRAY[$1])) AND id = $2";
    db.execute(sql, &[&erasure.request.tenant_id, &erasure.id, &trouble]).await?;
    Ok(())
}

impl Erasure {
    /// Saves the counts with what they count. A finished one forgets its values, which may be personal.
    pub async fn commit(&self, tx: Transaction<'_>) -> Result<()> {
        let sql = "UPDATE tenantry.erasures SET counts = $3, trouble = $4, finished = $5, request = CASE WHEN $5 THEN request - 'match' ELSE request END
            WHERE (tenant_id, id) = ($1, $2)";
        tx.execute(sql, &[&self.request.tenant_id, &self.id, &Json(self.counts), &self.trouble, &self.finished])
            .await?;
        Ok(tx.commit().await?)
    }
}

/// The rows of one table that an erasure is about.
pub struct Selection<'a> {
    pub table: &'a Table,
    request: &'a ErasureSpec,
    values: String,
    /// The same for a rollup, which has no `extra`.
    group_values: String,
}

impl<'a> Selection<'a> {
    /// None if the table is another pipeline's, or lacks a column to match.
    pub fn new(table: &'a Table, request: &'a ErasureSpec, columns: &[Column]) -> Option<Self> {
        let mut values = format!("tenant_id = {}", literal(&request.tenant_id));
        let mut group_values = values.clone();
        for (key, value) in request.values.iter().flatten() {
            let value = literal(value);
            let in_extra =
                |path: &str| format!("{value} IN (extra ->> {0}, extra #>> string_to_array({0}, '.'))", literal(path));
            if let Some(path) = key.strip_prefix("extra.") {
                values += &format!(" AND {}", in_extra(path));
                continue;
            }
            let in_column = format!("{} = {value}::{}", identifier(key), sql_type(table.column_type(key)?));
            // Rows from before the column have the field in `extra`.
            let path = columns.iter().find(|column| column.name == *key).map_or(key.as_str(), Column::path);
            values += &format!(" AND ({in_column} OR {} IS NULL AND {})", identifier(key), in_extra(path));
            group_values += &format!(" AND {in_column}");
        }
        request.pipeline.as_ref().is_none_or(|name| Table::name_of(name) == table.name).then_some(Self {
            table,
            request,
            values,
            group_values,
        })
    }

    /// Rows that last `seconds` match if they lie wholly in the request's time.
    fn condition(&self, seconds: i64) -> String {
        format!("{}{}", if seconds == 0 { &self.values } else { &self.group_values }, self.times(seconds))
    }

    fn times(&self, seconds: i64) -> String {
        let from = self.request.from.map(|from| format!(" AND time >= '{from}'"));
        let before = self
            .request
            .before
            .map(|before| format!(" AND time < '{before}' AND time + '{seconds} seconds' <= '{before}'"));
        format!("{}{}", from.unwrap_or_default(), before.unwrap_or_default())
    }

    /// Fails if a value doesn't fit its column.
    pub async fn check(&self, db: &Session) -> Result<()> {
        Ok(db
            .batch_execute(&format!(
                "SELECT FROM {} WHERE {} LIMIT 0",
                tables::qualified(self.table),
                self.condition(0)
            ))
            .await?)
    }

    /// Erases the next chunk from the second `start`. Returns the events, the derived rows, and where to go on.
    pub async fn erase_chunk(&self, tx: &Transaction<'_>, start: i64) -> Result<(i64, i64, i64)> {
        let (range, end) = derived::chunk(tx, self.table, &self.request.tenant_id, start).await?;
        let (events, derived) = self.erase_events(tx, &range).await?;
        Ok((events, derived, end))
    }

    pub async fn erase_day(&self, tx: &Transaction<'_>, day: Date) -> Result<(i64, i64)> {
        self.erase_events(tx, &format!("time >= '{day}' AND time < '{day}'::timestamptz + '24h'")).await
    }

    /// A minimum can't be taken back, so each rollup row that counted one of the events goes, to be made again.
    async fn erase_events(&self, tx: &Transaction<'_>, range: &str) -> Result<(i64, i64)> {
        let mut sql = format!(
            "WITH gone AS (DELETE FROM {} WHERE {} AND {range} RETURNING *)",
            tables::qualified(self.table),
            self.condition(0)
        );
        let mut derived_count = "0::bigint".to_owned();
        for (index, rollup) in self.table.derived.iter().enumerate() {
            let Shape::Rollup { seconds, .. } = rollup.shape else { continue };
            sql += &format!(
                ", stale_{index} AS (DELETE FROM {} WHERE (tenant_id, time, key_hash) IN (SELECT tenant_id, {}, {} FROM gone) RETURNING 1)",
                tables::public(&rollup.name),
                derived::bucket(seconds),
                derived::key_hash(self.table, rollup),
            );
            derived_count += &format!(" + (SELECT count(*) FROM stale_{index})");
        }
        let row = tx.query_one(&format!("{sql} SELECT count(*), {derived_count} FROM gone"), &[]).await?;
        derived::refill(tx, self.table, &self.request.tenant_id).await?;
        Ok((row.get(0), row.get(1)))
    }

    fn derived_condition(&self, derived: &Derived) -> Option<String> {
        let Shape::Rollup { seconds, .. } = derived.shape else { return Some(self.condition(0)) };
        let values: Vec<_> = self.request.values.iter().flatten().collect();
        if values.iter().all(|(key, _)| derived.keys.contains(key)) {
            return Some(self.condition(seconds));
        }
        // A minimum or a maximum is one event's own value.
        let [(key, value)] = values[..] else { return None };
        let extremes =
            derived.parts(self.table).into_iter().filter(|part| part.merge != Merge::Add && part.column == Some(key));
        let holds: Vec<_> = extremes
            .map(|part| format!("{} = {}::{}", identifier(&part.name), literal(value), sql_type(part.kind)))
            .collect();
        (!holds.is_empty()).then(|| {
            format!(
                "tenant_id = {} AND ({}){}",
                literal(&self.request.tenant_id),
                holds.join(" OR "),
                self.times(seconds)
            )
        })
    }

    /// Erases the derived rows that match by themselves, since their events may be long gone.
    pub async fn erase_derived(&self, tx: &Transaction<'_>) -> Result<i64> {
        let mut erased = 0;
        for derived in &self.table.derived {
            if let Some(condition) = self.derived_condition(derived) {
                erased += tx
                    .execute(&format!("DELETE FROM {} WHERE {condition}", tables::public(&derived.name)), &[])
                    .await? as i64;
            }
        }
        derived::refill(tx, self.table, &self.request.tenant_id).await?;
        Ok(erased)
    }
}

/// A pattern for the value as a word of its own, however JSON spells it, in bytes as `encode(…, 'escape')` prints them.
fn word_pattern(value: &str) -> String {
    let quoted = serde_json::Value::from(value).to_string();
    let json = &quoted[1..quoted.len() - 1];
    let unit =
        |unit: u16| char::from_u32(unit.into()).filter(char::is_ascii).map_or(format!("\\u{unit:04x}"), String::from);
    let byte = |byte: u8| match byte {
        b'\\' => r"\\\\".into(),
        0x80.. => format!(r"\\{byte:o}"),
        _ => format!(r"\u{byte:04x}"),
    };
    let spellings = [value.into(), json.into(), json.encode_utf16().map(unit).collect::<String>()];
    format!(
        "(^|[^[:alnum:]])({})($|[^[:alnum:]])",
        spellings.map(|spelling| spelling.bytes().map(byte).collect::<String>()).join("|")
    )
}

pub(super) fn word_patterns(request: &ErasureSpec) -> Vec<String> {
    request.values.iter().flatten().map(|(_, value)| word_pattern(value)).collect()
}

/// A letter has no columns, so it goes if its bytes hold every value. Without values, by when it came.
/// `filed_under` is the tenant, or no tenant for the letters that only name it.
pub async fn erase_dead_letters(tx: &Transaction<'_>, filed_under: &str, request: &ErasureSpec) -> Result<i64> {
    let patterns = word_patterns(request);
    let sql = "DELETE FROM tenantry.dead_letters WHERE tenant_id = $1 AND $2 IN (tenant_id, claimed_tenant) AND ($3::text IS NULL OR pipeline = $3)
        AND CASE WHEN cardinality($4::text[]) = 0 THEN time >= coalesce($5, time) AND time < coalesce($6::timestamptz, 'infinity')
            ELSE encode(body, 'escape') ~* ALL ($4) END";
    Ok(tx
        .execute(sql, &[&filed_under, &request.tenant_id, &request.pipeline, &patterns, &request.from, &request.before])
        .await? as i64)
}
