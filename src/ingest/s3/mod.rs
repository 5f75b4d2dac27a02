//! Reads each object under a prefix, or named by a manifest, once.

mod catalog;
mod object;
mod pass;

use std::collections::HashMap;

use anyhow::anyhow;
use futures::StreamExt;
use object_store::{ObjectMeta, aws::AmazonS3};
use sha2::{Digest, Sha256};

use self::pass::Progress;
use super::{delivery::Unavailable, puller::Puller};
use crate::{
    api::S3Source,
    bucket,
    store::{
        HOME, Session,
        deliveries::{self, Span},
        sessions,
    },
};

/// `secret` keeps tenants from guessing the names of the workers' locks.
pub async fn poll(puller: &Puller, source: &S3Source, secret: &str) -> anyhow::Result<()> {
    let keys = || anyhow::Ok((puller.required_secret("accessKeyId")?, puller.required_secret("secretAccessKey")?));
    let store = bucket::connect(&source.bucket, source.bucket.secret_ref.as_ref().map(|_| keys()).transpose()?)?;
    let polling = async {
        let mut unfinished = HashMap::new();
        loop {
            puller.complain(
                round(puller, &store, source, secret, &mut unfinished)
                    .await
                    .err()
                    .map(|error| bucket::describe(&error)),
            );
            tokio::time::sleep(source.poll_interval.0).await;
        }
    };
    puller.stop.run_until_cancelled(polling).await.unwrap_or(Ok(()))
}

/// An object that fails holds up no other. The last failure is returned.
async fn round(
    puller: &Puller,
    store: &AmazonS3,
    source: &S3Source,
    secret: &str,
    unfinished: &mut HashMap<String, Progress>,
) -> anyhow::Result<()> {
    let (mut pages, mut outcome) = (catalog::objects(store, source).await?.ready_chunks(1000), Ok(()));
    while let Some(page) = pages.next().await {
        let mut objects = Vec::new();
        for listed in page {
            match listed {
                Ok(object) => objects.push(object),
                Err(error) => outcome = Err(error),
            }
        }
        let streams: Vec<_> = objects.iter().map(|object| stream(&puller.pipeline.name, source, object)).collect();
        let done = finished(puller, &streams).await?;
        for (object, stream) in objects.iter().zip(&streams).filter(|(_, stream)| !done.contains(&marker(stream))) {
            let lock = home(puller).await?;
            let mut progress = unfinished.remove(stream).unwrap_or_default();
            let read = read_alone(puller, store, (object, stream), (&lock, secret), &mut progress).await;
            unfinished.extend((!progress.is_empty()).then(|| (stream.clone(), progress)));
            _ = sessions::unlock_all(&lock).await;
            outcome = read.and(outcome);
        }
    }
    outcome
}

async fn read_alone(
    puller: &Puller,
    store: &AmazonS3,
    (object, stream): (&ObjectMeta, &str),
    (lock, secret): (&Session, &str),
    progress: &mut Progress,
) -> anyhow::Result<()> {
    if !sessions::try_lock(lock, &format!("{secret}{stream}")).await?
        || !finished(puller, &[stream.into()]).await?.is_empty()
    {
        return Ok(());
    }
    if !object::read(puller, store, object, stream, progress).await? {
        return Ok(());
    }
    progress.clear();
    let done = [Span { tenant_id: HOME, stream: &marker(stream), first: 0, last: 0, remembered_for: None }];
    puller.courier.transact(HOME, async |db| deliveries::advance(db, &done).await).await.map_err(unavailable)?;
    puller.pipeline.metrics.objects.inc();
    Ok(())
}

/// An object that is written again with other content is a new one.
fn stream(pipeline: &str, source: &S3Source, object: &ObjectMeta) -> String {
    let version = object.e_tag.as_deref().map_or(object.last_modified.to_string(), |tag| tag.trim_matches('"').into());
    format!(
        "{pipeline}/s3/{}",
        hex::encode(&Sha256::digest(format!("{}/{} {version}", source.bucket.name, object.location))[..16])
    )
}

/// The ledger entry, filed under no tenant, which says that an object was read to its end.
fn marker(stream: &str) -> String {
    format!("{stream}/done")
}

/// Under the fence: a shard that has just lost these entries would show every object as new.
async fn finished(puller: &Puller, streams: &[String]) -> anyhow::Result<Vec<String>> {
    let markers: Vec<_> = streams.iter().map(|stream| marker(stream)).collect();
    puller.courier.transact(HOME, async |db| deliveries::known(db, HOME, &markers).await).await.map_err(unavailable)
}

async fn home(puller: &Puller) -> anyhow::Result<Session> {
    puller.courier.session(HOME).await.map_err(unavailable)
}

fn unavailable(cause: Unavailable) -> anyhow::Error {
    anyhow!(cause.message)
}
