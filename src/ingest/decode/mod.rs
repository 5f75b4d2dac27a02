//! From a body's bytes to rows and dead letters. Pure.

mod decimal;
mod fields;
mod object;
mod repair;
mod split;
mod time;
mod values;

use std::borrow::Cow;

use bytes::{BufMut, Bytes, BytesMut};
use jiff::{SignedDuration, Timestamp};

use self::{
    fields::{Fields, Paths},
    object::{Object, excerpt, text},
    split::Splitter,
    time::TimeReader,
};
use super::batch::{Batch, Fault, Letter, Original, Row};
use crate::{
    api::{Column, IngestPipelineSpec},
    store::HOME,
};

const LARGEST_EVENT: usize = 16 << 20;
const DEEPEST_NESTING: usize = 128;
const LONGEST_KEY: usize = 1024;
const FURTHEST_FUTURE: SignedDuration = SignedDuration::from_hours(24);
const YEAR_1900: Timestamp = Timestamp::constant(-2_208_988_800, 0);

const TENANT: usize = 0;
const TIME: usize = 1;
const ID: usize = 2;

pub struct Decoder {
    paths: Paths,
    has_id: bool,
    columns: Vec<Column>,
    times: TimeReader,
}

/// A body that is being decoded, a batch at a time.
#[derive(Clone)]
pub struct Events<'a> {
    decoder: &'a Decoder,
    body: &'a Bytes,
    splitter: Splitter<'a>,
    /// The only tenant that the sender may write for, if it is limited to one.
    sender: Option<&'a str>,
    now: Timestamp,
    position: u64,
}

impl Decoder {
    /// An error names the field of the spec that can't be used.
    pub fn new(spec: &IngestPipelineSpec) -> Result<Self, String> {
        let keys = [&spec.tenant.from, &spec.time.from].into_iter().chain(spec.id.as_ref().map(|id| &id.from));
        let paths = keys.cloned().chain(spec.columns.iter().map(|column| column.path().into()));
        Ok(Self {
            paths: Paths::new(paths.collect()),
            has_id: spec.id.is_some(),
            columns: spec.columns.clone(),
            times: TimeReader::new(&spec.time)?,
        })
    }

    pub fn events<'a>(&'a self, body: &'a Bytes, sender: Option<&'a str>, now: Timestamp) -> Events<'a> {
        Events { decoder: self, body, splitter: Splitter::new(body), sender, now, position: 0 }
    }

    fn key<'a>(&self, fields: &Fields<'a>, slot: usize, reason: &'static str) -> Result<Option<Cow<'a, str>>, Fault> {
        match fields.get(slot) {
            Some(json) if json.starts_with(['{', '[']) || text(json).len() > LONGEST_KEY => {
                Err(self.fault(reason, slot, json, "it must be a string or a number of at most 1,024 bytes"))
            }
            json => Ok(json.map(text).filter(|key| !key.is_empty())),
        }
    }

    fn time(&self, fields: &Fields<'_>, now: Timestamp) -> Result<Timestamp, Fault> {
        let json = fields.get(TIME).ok_or_else(|| self.missing("bad_time", TIME))?;
        let checked = self.times.read(&text(json)).and_then(|time| match time {
            _ if time.duration_since(now) > FURTHEST_FUTURE => Err("it is more than a day in the future".into()),
            _ if time < YEAR_1900 => Err("it is before 1900".into()),
            _ => Ok(time),
        });
        checked.map_err(|cause| self.fault("bad_time", TIME, json, &cause))
    }

    fn row(
        &self,
        out: &mut BytesMut,
        tenant: &str,
        fields: &Fields<'_>,
        now: Timestamp,
        original: &Original,
    ) -> Result<Row, Fault> {
        let (time, first_column) = (self.time(fields, now)?, ID + usize::from(self.has_id));
        out.clear();
        out.put_i16((first_column + self.columns.len() + 1) as i16);
        values::put_bytes(out, tenant.as_bytes());
        values::put_time(out, time);
        let id = if self.has_id { self.key(fields, ID, "bad_id")? } else { None };
        match &id {
            Some(id) => values::put_bytes(out, id.as_bytes()),
            None if self.has_id => values::put_null(out),
            None => {}
        }
        let id = id.map(|id| out.len() - id.len()..out.len());
        for (column, slot) in self.columns.iter().zip(first_column..) {
            match fields.get(slot) {
                None => values::put_null(out),
                Some(json) => values::put(out, column.kind, json, &self.times)
                    .map_err(|cause| self.fault("bad_value", slot, json, &cause))?,
            }
        }
        values::put_json(out, &fields.extra);
        Ok(Row { time, tuple: out.split().freeze(), id, original: original.clone() })
    }

    fn fault(&self, reason: &'static str, slot: usize, json: &str, cause: &str) -> Fault {
        Fault::new(reason, format!("{} is {}: {cause}", self.paths.name(slot), excerpt(json)))
    }

    fn missing(&self, reason: &'static str, slot: usize) -> Fault {
        Fault::new(reason, format!("the event has no {}", self.paths.name(slot)))
    }
}

impl Events<'_> {
    pub fn has_more(&mut self) -> bool {
        self.splitter.has_more()
    }

    /// The next events, up to about `most_bytes` of memory.
    pub fn batch(&mut self, most_bytes: usize) -> Batch {
        let (mut batch, mut tuples) = (Batch::default(), BytesMut::new());
        while batch.bytes() < most_bytes
            && let Some((range, object)) = self.splitter.next()
        {
            self.position += 1;
            if tuples.capacity() < 1024 {
                tuples = BytesMut::with_capacity((most_bytes / 8).min(64 << 10));
            }
            let original = Original { bytes: self.body.slice(range), position: self.position };
            if let Err(fault) = self.add(object, &original, &mut batch, &mut tuples) {
                batch.add_letter(self.sender.unwrap_or(HOME), Letter { fault, claimed_tenant: None, original });
            }
        }
        batch
    }

    /// An error is the fault of an event whose tenant couldn't be read.
    fn add(
        &self,
        object: serde_json::Result<Object<'_>>,
        original: &Original,
        batch: &mut Batch,
        tuples: &mut BytesMut,
    ) -> Result<(), Fault> {
        let (decoder, bytes) = (self.decoder, &original.bytes);
        let malformed = |error: serde_json::Error| match str::from_utf8(bytes) {
            Ok(_) => Fault::new(
                "malformed",
                format!("the event is not a JSON object: {error:.200}", error = error.to_string()),
            ),
            Err(_) => Fault::new("malformed", "the event is not UTF-8 text"),
        };
        let object = object.map_err(malformed)?;
        let repaired = repair::repaired(bytes);
        batch.repaired += u64::from(repaired.is_some());
        let object = repaired.as_deref().map_or(Ok(object), serde_json::from_slice).map_err(malformed)?;
        let fields = decoder.paths.pick(&object);
        let named = decoder.key(&fields, TENANT, "bad_tenant")?;
        let tenant = self.sender.or(named.as_deref()).ok_or_else(|| decoder.missing("bad_tenant", TENANT))?;
        let claimed_tenant = named.as_deref().filter(|named| *named != tenant);
        let row = if claimed_tenant.is_some() {
            Err(Fault::new("wrong_tenant", "the event names another tenant than the token's"))
        } else if bytes.len() > LARGEST_EVENT {
            Err(Fault::new("too_large", "the event is larger than 16 MiB"))
        } else if repair::is_nested_deeper_than(bytes, DEEPEST_NESTING) {
            Err(Fault::new("too_large", "the event is nested more than 128 deep"))
        } else {
            decoder.row(tuples, tenant, &fields, self.now, original)
        };
        match row {
            Ok(row) => batch.add_row(tenant, row),
            Err(fault) => {
                let claimed_tenant = claimed_tenant.map(str::to_owned);
                batch.add_letter(tenant, Letter { fault, claimed_tenant, original: original.clone() });
            }
        }
        Ok(())
    }
}
