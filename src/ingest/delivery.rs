//! Gets each parcel to its tenant's shard, following the tenant when it moves.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::join_all;
use parking_lot::Mutex;

use super::{
    Pipeline,
    batch::{Parcel, Tally},
    writer::{Setback, Writer},
};
use crate::{
    routing::{Link, Route, Router},
    store::{HOME, writes::Verdict},
};

/// How long a request that is partly stored keeps trying, since sending it again could double events.
const PATIENCE: Duration = Duration::from_secs(25);
const LONGEST_BACKOFF: Duration = Duration::from_millis(50);

/// A refusal that will pass.
#[derive(Debug)]
pub struct Unavailable {
    pub message: String,
    pub retry_after: Duration,
}

impl Unavailable {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), retry_after: Duration::from_secs(1) }
    }

    pub fn shard(name: &str) -> Self {
        Self::new(format!("shard {name} is down"))
    }
}

pub struct Courier {
    pub router: Arc<Router>,
    pipeline: Arc<Pipeline>,
    writers: Mutex<HashMap<String, Arc<Writer>>>,
    /// Until when each tenant has used up its ingest rate.
    debts: Mutex<HashMap<String, Instant>>,
}

impl Courier {
    pub fn new(router: Arc<Router>, pipeline: Arc<Pipeline>) -> Self {
        Self { router, pipeline, writers: Mutex::default(), debts: Mutex::default() }
    }

    /// Refuses parcels that are known not to get through, before any of their request is written.
    pub async fn check(&self, parcels: &[Parcel]) -> Result<(), Unavailable> {
        let now = Instant::now();
        let debt = {
            let debts = self.debts.lock();
            parcels
                .iter()
                .filter_map(|parcel| debts.get_key_value(&parcel.tenant))
                .max_by_key(|(_, until)| **until)
                .map(|(tenant, until)| Unavailable {
                    message: format!("tenant {tenant:?} is over its ingestEventsPerSecond"),
                    retry_after: until.saturating_duration_since(now),
                })
        };
        if let Some(debt) = debt.filter(|debt| !debt.retry_after.is_zero()) {
            return Err(debt);
        } else if self.router.every_shard_is_up() {
            return Ok(());
        }
        self.routes(parcels).await.iter().try_for_each(|route| match route {
            Route::Down(shard) => Err(Unavailable::shard(shard)),
            Route::To(link) if !link.is_up() => Err(Unavailable::shard(&link.database.shard)),
            _ => Ok(()),
        })
    }

    /// Returns once every event is committed, and adds them to `tally`.
    pub async fn deliver(&self, mut parcels: Vec<Parcel>, tally: &mut Tally) -> Result<(), Unavailable> {
        let started = Instant::now();
        loop {
            let (by_shard, mut left, mut obstacle) = self.sort_out(parcels).await;
            for receipt in
                join_all(by_shard.into_iter().map(async |(writer, parcels)| writer.write(parcels).await)).await
            {
                *tally += receipt.tally;
                self.debts
                    .lock()
                    .extend(receipt.debts.into_iter().map(|(tenant, debt)| (tenant, Instant::now() + debt)));
                for (parcel, setback) in receipt.returned {
                    match setback {
                        Setback::Refused(Verdict::Fenced) => {}
                        Setback::Refused(_) => self.router.forget(&parcel.tenant),
                        Setback::Failed(cause) => obstacle = Some(Unavailable::new(cause)),
                        Setback::InDoubt(cause) => return Err(Unavailable::new(cause)),
                    }
                    left.push(parcel);
                }
            }
            let (waited, is_untouched) = (started.elapsed(), *tally == Tally::default());
            match obstacle {
                _ if left.is_empty() => return Ok(()),
                Some(obstacle) if waited > PATIENCE || is_untouched && waited > PATIENCE / 10 => return Err(obstacle),
                None if waited > PATIENCE => return Err(Unavailable::new("a tenant is between two shards")),
                Some(_) => tokio::time::sleep(LONGEST_BACKOFF).await,
                None => tokio::time::sleep((waited / 8).min(LONGEST_BACKOFF)).await,
            }
            parcels = left;
        }
    }

    /// The parcels for each shard, those that must wait, and what stands in their way.
    async fn sort_out(&self, parcels: Vec<Parcel>) -> (Vec<Shipment>, Vec<Parcel>, Option<Unavailable>) {
        let (mut by_shard, mut left, mut obstacle) = (Vec::<Shipment>::new(), Vec::new(), None);
        for (route, parcel) in self.routes(&parcels).await.into_iter().zip(parcels) {
            match route {
                Route::To(link) => match by_shard.iter_mut().find(|(writer, _)| writer.serves(&link)) {
                    Some((_, parcels)) => parcels.push(parcel),
                    None => by_shard.push((self.writer(&link), vec![parcel])),
                },
                Route::Unknown if parcel.tenant != HOME => left.push(parcel.disowned()),
                Route::Wait | Route::Unknown => left.push(parcel),
                Route::Down(shard) => {
                    obstacle = Some(Unavailable::shard(&shard));
                    left.push(parcel);
                }
            }
        }
        (by_shard, left, obstacle)
    }

    async fn routes(&self, parcels: &[Parcel]) -> Vec<Route> {
        self.router.route(&parcels.iter().map(|parcel| parcel.tenant.as_str()).collect::<Vec<_>>()).await
    }

    fn writer(&self, link: &Arc<Link>) -> Arc<Writer> {
        let mut writers = self.writers.lock();
        writers.get(&link.database.shard).filter(|writer| writer.serves(link)).cloned().unwrap_or_else(|| {
            let writer = Arc::new(Writer::start(link.clone(), self.pipeline.clone()));
            writers.insert(link.database.shard.clone(), writer.clone());
            writer
        })
    }
}

type Shipment = (Arc<Writer>, Vec<Parcel>);
