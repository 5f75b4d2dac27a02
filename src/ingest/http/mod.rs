//! `POST /v1/events`. It answers 200 only after the commit.

mod auth;
mod body;
mod budget;
mod refusal;

use std::{sync::Arc, time::Instant};

use axum::{
    Json,
    extract::{Request, State},
    http::{HeaderValue, header::CONNECTION},
    response::{IntoResponse, Response},
    routing::post,
};
use jiff::Timestamp;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{auth::Gate, budget::Budget, refusal::Refusal};
use super::{
    Pipeline,
    batch::Tally,
    delivery::{Courier, Unavailable},
};

/// A body is decoded and stored in batches of about this much memory.
const BATCH_BYTES: std::ops::RangeInclusive<usize> = 64 << 10..=12 << 20;

pub struct Endpoint {
    pipeline: Arc<Pipeline>,
    courier: Courier,
    gate: Gate,
    budget: Budget,
    stopping: CancellationToken,
    pub requests: TaskTracker,
}

impl Endpoint {
    pub fn new(pipeline: Arc<Pipeline>, courier: Courier, token: &str, stopping: CancellationToken) -> Arc<Self> {
        let (gate, budget, requests) = (Gate::new(token), Budget::default(), TaskTracker::new());
        Arc::new(Self { pipeline, courier, gate, budget, stopping, requests })
    }

    pub fn routes(self: &Arc<Self>) -> axum::Router {
        axum::Router::new().route("/v1/events", post(handle)).with_state(self.clone())
    }

    async fn take_in(self: Arc<Self>, request: Request) -> Result<Tally, Refusal> {
        let (head, body) = request.into_parts();
        let sender = self.gate.sender(&head.headers, &self.courier.router).await?;
        let mut share = self.budget.share(sender.clone());
        let received = body::receive(body, &mut share).await?;
        let body = compute(received.len(), || body::unpack(received, &head.headers, &mut share))?;
        let batch_bytes = (3 * body.len()).clamp(*BATCH_BYTES.start(), *BATCH_BYTES.end());
        share.grow(batch_bytes)?;
        self.pipeline.metrics.bytes.inc_by(body.len() as u64);

        let mut events = self.pipeline.decoder.events(&body, sender.as_deref(), Timestamp::now());
        let mut batch = compute(body.len(), || events.batch(batch_bytes));
        self.courier.check(&batch.parcels).await?;
        let mut preview = events.clone();
        while preview.has_more() && !self.courier.router.every_shard_is_up() {
            self.courier.check(&compute(body.len(), || preview.batch(batch_bytes)).parcels).await?;
        }
        let mut tally = Tally::default();
        while !batch.parcels.is_empty() {
            self.courier.deliver(batch.parcels, &mut tally).await?;
            self.pipeline.metrics.repaired.inc_by(batch.repaired);
            batch = compute(if events.has_more() { body.len() } else { 0 }, || events.batch(batch_bytes));
        }
        Ok(tally)
    }
}

/// Moves other requests off this thread while a large body is worked on.
fn compute<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if bytes > 64 << 10 { tokio::task::block_in_place(work) } else { work() }
}

async fn handle(State(endpoint): State<Arc<Endpoint>>, request: Request) -> Response {
    let started = Instant::now();
    // A task of its own, so that a sender who hangs up doesn't leave half a request stored.
    let outcome = endpoint.requests.spawn(endpoint.clone().take_in(request)).await;
    let outcome = outcome.unwrap_or_else(|error| Err(Unavailable::new(error.to_string()).into()));
    let mut response = outcome.map(Json).into_response();
    if endpoint.stopping.is_cancelled() {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    let metrics = &endpoint.pipeline.metrics;
    metrics.requests.get_or_create(&[("status", response.status().as_u16())]).inc();
    metrics.request_seconds.observe(started.elapsed().as_secs_f64());
    response
}
