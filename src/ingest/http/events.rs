//! `POST /v1/events`. It answers 200 only after the commit.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Json,
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, header},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use jiff::Timestamp;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Endpoint, body, firehose, refusal::Refusal};
use crate::ingest::{
    batch::{Batch, Origin, Tally},
    decode::{Events, Intake},
    delivery::Unavailable,
};

/// A body is decoded and stored in batches of about this much memory.
const BATCH_BYTES: std::ops::RangeInclusive<usize> = 64 << 10..=12 << 20;
const KEYS_ARE_REMEMBERED: Duration = Duration::from_secs(86_400);

pub async fn post(State(endpoint): State<Arc<Endpoint>>, request: Request) -> Response {
    let (started, firehose_id) = (Instant::now(), firehose::request_id(request.headers()));
    // A task of its own, so that a sender who hangs up doesn't leave half a request stored.
    let outcome = endpoint.requests.spawn(take_in(endpoint.clone(), request)).await;
    let metrics = &endpoint.pipeline.metrics;
    let mut reply = firehose_id.as_deref().map_or(json!({}), firehose::reply);
    let mut response = match outcome.unwrap_or_else(|error| Err(Unavailable::new(error.to_string()).into())) {
        Ok((tally, filtered)) => {
            metrics.stored_seconds.observe(started.elapsed().as_secs_f64());
            let counts =
                [("accepted", tally.accepted), ("duplicates", tally.duplicates), ("deadLettered", tally.dead_lettered)];
            counts
                .into_iter()
                .chain((filtered > 0).then_some(("filtered", filtered)))
                .for_each(|(name, count)| reply[name] = count.into());
            Json(reply).into_response()
        }
        Err(refusal) => refusal.respond(|message| {
            reply[if firehose_id.is_some() { "errorMessage" } else { "error" }] = Value::from(message);
            reply
        }),
    };
    if endpoint.stopping.is_cancelled() {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    metrics.requests.get_or_create(&[("status", response.status().as_u16())]).inc();
    response
}

/// Also returns how many events the filter dropped.
async fn take_in(endpoint: Arc<Endpoint>, request: Request) -> Result<(Tally, u64), Refusal> {
    let (Endpoint { pipeline, courier, .. }, (head, body)) = (&*endpoint, request.into_parts());
    let sender = endpoint.gate.sender(&head.headers, &courier.router).await?;
    let mut share = endpoint.budget.share(sender.clone());
    let received = body::receive(body, &mut share).await?;
    let mut body = compute(received.len(), || body::unpack(received, &head.headers, &mut share))?;
    if firehose::request_id(&head.headers).is_some() {
        body = compute(body.len(), || firehose::events(body, &mut share))?;
    }
    let batch_bytes = (5 * body.len()).clamp(*BATCH_BYTES.start(), *BATCH_BYTES.end());
    share.grow(batch_bytes)?;
    pipeline.metrics.bytes.inc_by(body.len() as u64);

    let origin =
        Arc::new(Origin { has_tenant_token: sender.is_some(), ..origin(&pipeline.name, &head.headers, &body) });
    let intake = Intake { decoder: &pipeline.decoder, sender: sender.as_deref(), now: Timestamp::now() };
    let unreadable = |error: std::io::Error| Refusal::Unreadable(error.to_string());
    let open = || {
        compute(body.len(), || Events::of_body(&pipeline.decoder, body.clone(), is_csv(&head.headers)))
            .map_err(unreadable)
    };
    let next = |events: &mut Events| {
        let mut batch = Batch::new(origin.clone());
        compute(body.len(), || events.fill(&intake, &mut batch, batch_bytes)).map(|()| batch).map_err(unreadable)
    };
    let mut events = open()?;
    let mut batch = next(&mut events)?;
    // An exploded document takes more than its body suggests.
    share.grow(batch.bytes().saturating_sub(batch_bytes))?;
    courier.check(&batch.parcels).await?;
    if events.may_have_more() && !courier.router.every_shard_takes_events() {
        let mut preview = open()?;
        while preview.may_have_more() {
            courier.check(&next(&mut preview)?.parcels).await?;
        }
    }
    let (mut tally, mut filtered) = (Tally::default(), 0);
    loop {
        courier.deliver(batch.parcels, &mut tally).await?;
        if tally.unauthorized > 0 {
            return Err(Refusal::Unauthorized);
        }
        pipeline.metrics.decoded(batch.notes);
        filtered += batch.notes.filtered;
        if !events.may_have_more() {
            return Ok((tally, filtered));
        }
        batch = next(&mut events)?;
    }
}

/// The body is part of a request's identity, so that a key used twice by mistake drops nothing.
fn origin(pipeline: &str, headers: &HeaderMap, body: &Bytes) -> Origin {
    let key = headers
        .get("idempotency-key")
        .map(|key| key.as_bytes().to_vec())
        .or(firehose::request_id(headers).map(Vec::from));
    let hash = key.map(|key| Sha256::new().chain_update(Sha256::digest(key)).chain_update(body).finalize());
    let stream = hash.map(|hash| format!("{pipeline}/http/{}", hex::encode(&hash[..16])));
    Origin { label: "event ".into(), stream, remembered_for: Some(KEYS_ARE_REMEMBERED), ..Origin::default() }
}

fn is_csv(headers: &HeaderMap) -> bool {
    let kind = headers.get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok()).unwrap_or_default();
    kind.contains("csv") || kind.contains("tab-separated")
}

/// Moves other requests off this thread while a large body is worked on.
fn compute<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if bytes > 64 << 10 { tokio::task::block_in_place(work) } else { work() }
}
