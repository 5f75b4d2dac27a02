//! A pipeline's archive in S3: one file for each tenant and day. Files pass through the local disk, so
//! their size costs no memory.

pub mod file;

use std::{
    fs::File,
    io::{Read, Seek, Write},
};

use anyhow::{Context, ensure};
use futures::TryStreamExt;
use jiff::civil::Date;
use object_store::{ObjectStoreExt, aws::AmazonS3, path::Path};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sha2::{Digest, Sha256};

use crate::{
    api::ArchiveBucket,
    bucket::{self, Keys},
    schema::Table,
    store::archives::{Entry, Event},
};

/// The least that S3 allows. A file can have 10,000 parts.
const PART_BYTES: u64 = 5 << 20;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
/// Stores limit the length of a path's parts.
const LONGEST_TENANT: usize = 200;

pub struct Archive {
    store: AmazonS3,
    prefix: String,
}

/// The id as one part of a path, whatever it holds.
fn tenant_part(tenant_id: &str) -> String {
    let escaped = utf8_percent_encode(tenant_id, ESCAPED).to_string();
    if escaped.len() <= LONGEST_TENANT { escaped } else { format!("sha256.{}", hex::encode(Sha256::digest(tenant_id))) }
}

impl Archive {
    pub fn open(place: &ArchiveBucket, keys: Option<Keys>, namespace: &str) -> anyhow::Result<Self> {
        let prefix = place.prefix.as_deref().unwrap_or(namespace).trim_matches('/').into();
        Ok(Self { store: bucket::connect(&place.bucket, keys)?, prefix })
    }

    /// The path says `tenant` and not `tenant_id`, so that no reader turns the id `007` into a number.
    pub fn key(&self, table: &str, tenant_id: &str, day: Date) -> String {
        format!("{}/{table}/tenant={}/date={day}/events.parquet", self.prefix, tenant_part(tenant_id))
    }

    pub async fn download(&self, key: &str) -> anyhow::Result<File> {
        let (mut chunks, mut file) = (
            self.store.get(&Path::parse(key)?).await.context("reading the archive")?.into_stream(),
            tempfile::tempfile()?,
        );
        while let Some(chunk) = chunks.try_next().await.context("reading the archive")? {
            file.write_all(&chunk)?;
        }
        Ok(file)
    }

    /// The entry's events that have left the table, each with its batch. It ends in an error if any is missing.
    pub async fn events(
        &self,
        table: &Table,
        entry: &Entry,
    ) -> anyhow::Result<impl Iterator<Item = anyhow::Result<(Event, i64)>> + use<>> {
        let rows = if entry.batch == 0 { None } else { Some(file::read(self.download(&entry.key).await?, table)?) };
        let (Entry { batch, key, rows: mut missing, .. }, mut rows) = (entry.clone(), rows.into_iter().flatten());
        Ok(std::iter::from_fn(move || match rows.find(|row| !row.as_ref().is_ok_and(|(_, own)| *own > batch)) {
            None if std::mem::take(&mut missing) != 0 => {
                Some(Err(anyhow::anyhow!("the archive's {key} doesn't have the rows that it was given")))
            }
            row => row.inspect(|_| missing -= 1),
        }))
    }

    /// Replaces the file at once, then reads it back and compares every value.
    pub async fn upload(&self, key: &str, table: &Table, writer: file::Writer) -> anyhow::Result<i64> {
        let (file, written) = writer.finish()?;
        self.put(&Path::parse(key)?, file).await.context("writing the archive")?;
        let mut found = file::Digest::default();
        for row in file::read(self.download(key).await?, table)? {
            let (event, batch) = row?;
            found.add(&event, batch);
        }
        ensure!(found == written, "the archive's {key} reads back differently");
        Ok(written.rows)
    }

    async fn put(&self, path: &Path, mut file: File) -> anyhow::Result<()> {
        let size = file.metadata()?.len();
        file.rewind()?;
        let mut part = || {
            let mut bytes = Vec::with_capacity(size.min(PART_BYTES) as usize);
            Read::by_ref(&mut file).take(PART_BYTES).read_to_end(&mut bytes).map(|_| bytes)
        };
        if size <= PART_BYTES {
            return Ok(self.store.put(path, part()?.into()).await.map(drop)?);
        }
        let mut upload = self.store.put_multipart(path).await?;
        let sent = async {
            for _ in 0..size.div_ceil(PART_BYTES) {
                upload.put_part(part()?.into()).await?;
            }
            anyhow::Ok(upload.complete().await?)
        };
        let sent = sent.await;
        if sent.is_err() {
            _ = upload.abort().await;
        }
        sent.map(drop)
    }

    pub async fn delete(&self, key: &str) -> anyhow::Result<()> {
        match self.store.delete(&Path::parse(key)?).await {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            deleted => deleted.context("deleting from the archive"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenant_id_stays_one_part_of_a_path() {
        assert_eq!(["acme-1", "../a/b=%"].map(tenant_part), ["acme-1", "%2E%2E%2Fa%2Fb%3D%25"]);
        let long = ["é".repeat(255), "é".repeat(256)].map(|id| tenant_part(&id));
        assert!(long[0] != long[1] && long[0].len() < LONGEST_TENANT);
    }
}
