//! `GET /v1/dead-letters` and `POST /v1/dead-letters/replay`. A tenant's token reaches only its own.

use std::sync::Arc;

use axum::{
    Json,
    extract::{Query, State},
    http::HeaderMap,
};
use base64::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Endpoint, refusal::Refusal};
use crate::{
    ingest::{
        delivery::Unavailable,
        replay::{self, Replayed},
    },
    store::{
        HOME,
        dead_letters::{self, Filter, Letter, Page},
    },
};

#[derive(Deserialize)]
pub struct Limit {
    limit: Option<u16>,
}

async fn permitted(endpoint: &Endpoint, headers: &HeaderMap, filter: Filter) -> Result<Filter, Refusal> {
    Ok(match endpoint.gate.sender(headers, &endpoint.courier.router).await? {
        Some(tenant) => Filter { tenant: Some(tenant), own_only: true, ..filter },
        None => filter,
    })
}

pub async fn list(
    State(endpoint): State<Arc<Endpoint>>,
    Query(filter): Query<Filter>,
    Query(Limit { limit }): Query<Limit>,
    headers: HeaderMap,
) -> Result<Json<Value>, Refusal> {
    let (filter, limit, mut letters) =
        (permitted(&endpoint, &headers, filter).await?, limit.unwrap_or(100), Vec::new());
    for shard in replay::every_shard(&endpoint.courier)? {
        let found = async {
            dead_letters::list(&shard.session().await?, &endpoint.pipeline.name, &filter, Page::Newest, limit.into())
                .await
        };
        letters.extend(found.await.map_err(Unavailable::from)?);
    }
    letters.sort_by_key(|letter| std::cmp::Reverse(letter.time));
    Ok(Json(json!({"deadLetters": letters.iter().take(limit.into()).map(describe).collect::<Vec<_>>()})))
}

pub async fn replay(
    State(endpoint): State<Arc<Endpoint>>,
    Query(filter): Query<Filter>,
    headers: HeaderMap,
) -> Result<Json<Replayed>, Refusal> {
    let filter = permitted(&endpoint, &headers, filter).await?;
    // A task of its own, so that no transaction is left open if the caller hangs up.
    let (pipeline, courier) = (endpoint.pipeline.clone(), endpoint.courier.clone());
    let replayed = tokio::spawn(async move { replay::replay(&pipeline, &courier, &filter).await });
    Ok(Json(replayed.await.map_err(|error| Unavailable::new(error.to_string()))??))
}

fn describe(letter: &Letter) -> Value {
    let tenant = if letter.tenant_id == HOME { letter.claimed_tenant.as_ref() } else { Some(&letter.tenant_id) };
    let mut described = json!({"time": letter.time, "tenant": tenant, "reason": letter.reason, "detail": letter.detail, "position": letter.position});
    match str::from_utf8(&letter.body) {
        Ok(text) => described["body"] = text.into(),
        Err(_) => described["bodyBase64"] = BASE64_STANDARD.encode(&letter.body).into(),
    }
    described
}
