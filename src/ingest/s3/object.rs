//! Streams one object into the shards. After a crash it is read again from its start, and the ledger
//! leaves out what was stored.

use std::{
    io,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures::TryStreamExt;
use jiff::Timestamp;
use object_store::{GetOptions, ObjectMeta, ObjectStore, aws::AmazonS3};
use tokio::sync::mpsc;
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::ingest::{
    Pipeline,
    batch::{Batch, Fault, Origin, Original, Parcel, Tally},
    decode::{Events, Intake, decompressed},
    puller::Puller,
};

const BATCH_BYTES: usize = 12 << 20;
/// How long after its first rows an object that was cut short can be finished without doubling them.
const REMEMBERED: Duration = Duration::from_secs(30 * 86_400);

pub async fn read(puller: &Puller, store: &AmazonS3, object: &ObjectMeta, stream: &str) -> anyhow::Result<()> {
    let (key, pipeline) = (object.location.to_string(), puller.pipeline.clone());
    let options = GetOptions { if_match: object.e_tag.clone(), ..GetOptions::default() };
    // The decoders pass a failed download on as their own error, and it must not be taken for a broken file.
    let download_error = Arc::new(OnceLock::new());
    let (noted, bytes) = (download_error.clone(), pipeline.metrics.bytes.clone());
    let download = store.get_opts(&object.location, options).await?.into_stream();
    let download = download.inspect_ok(move |chunk| _ = bytes.inc_by(chunk.len() as u64)).map_err(move |error| {
        _ = noted.set(error.to_string());
        io::Error::other(error)
    });
    let origin =
        |label: String| Arc::new(Origin { label, stream: Some(stream.into()), remembered_for: Some(REMEMBERED) });
    let (reader, events_origin, (batches, mut decoded)) =
        (SyncIoBridge::new(StreamReader::new(download)), origin(format!("{key}, event ")), mpsc::channel(1));
    let is_csv = [".csv", ".tsv"].iter().any(|ending| key.to_lowercase().contains(ending));
    let decoding = tokio::task::spawn_blocking(move || decode(&pipeline, reader, is_csv, &events_origin, &batches));
    while let Some(batch) = decoded.recv().await {
        let batch: Batch = batch;
        puller.pipeline.metrics.decoded(batch.notes);
        store_all(puller, batch.parcels).await;
    }
    // The Parquet library panics on some files that it can't read.
    let Err(error) = decoding.await.unwrap_or_else(|panic| Err(io::Error::new(io::ErrorKind::InvalidData, panic)))
    else {
        return Ok(());
    };
    if let Some(cause) = download_error.get() {
        anyhow::bail!("reading {key}: {cause}");
    } else if error.raw_os_error().is_some() {
        anyhow::bail!("spooling {key}: {error}");
    }
    let whole = Origin {
        label: format!("{key}, fault "),
        stream: Some(format!("{stream}/fault")),
        remembered_for: Some(REMEMBERED),
    };
    let (mut batch, fault) =
        (Batch::new(Arc::new(whole)), Fault::new("unreadable_object", error.to_string().replace('\0', "")));
    let intake = Intake { decoder: &puller.pipeline.decoder, sender: None, now: Timestamp::now() };
    intake.refuse(fault, Original { bytes: Bytes::from(key), position: 1 }, &mut batch);
    store_all(puller, batch.parcels).await;
    Ok(())
}

fn decode(
    pipeline: &Pipeline,
    reader: impl io::Read + Send + 'static,
    is_csv: bool,
    origin: &Arc<Origin>,
    batches: &mpsc::Sender<Batch>,
) -> io::Result<()> {
    let mut events = Events::of_stream(&pipeline.decoder, decompressed(reader)?, is_csv)?;
    while events.may_have_more() {
        let (intake, mut batch) =
            (Intake { decoder: &pipeline.decoder, sender: None, now: Timestamp::now() }, Batch::new(origin.clone()));
        let filled = events.fill(&intake, &mut batch, BATCH_BYTES);
        batches.blocking_send(batch).map_err(|_| io::ErrorKind::BrokenPipe)?;
        filled?;
    }
    Ok(())
}

/// However long it takes: the next batch must not overtake this one.
async fn store_all(puller: &Puller, mut parcels: Vec<Parcel>) {
    let started = Instant::now();
    loop {
        let mut waiting: Vec<_> = parcels.extract_if(.., |parcel| puller.courier.is_in_debt(&parcel.tenant)).collect();
        let attempt = puller.courier.attempt(parcels, &mut Tally::default()).await;
        waiting.extend(attempt.left);
        parcels = waiting;
        if parcels.is_empty() {
            return puller.pipeline.metrics.stored_seconds.observe(started.elapsed().as_secs_f64());
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
