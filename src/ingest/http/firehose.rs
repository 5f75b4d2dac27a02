//! Amazon Data Firehose's request and reply.

use std::borrow::Cow;

use axum::http::HeaderMap;
use base64::prelude::*;
use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{body, budget::Share, refusal::Refusal};
use crate::ingest::decode::decompressed;

#[derive(Deserialize)]
struct Delivery<'a> {
    #[serde(borrow)]
    records: Vec<Record<'a>>,
}

#[derive(Deserialize)]
struct Record<'a> {
    #[serde(borrow)]
    data: Cow<'a, str>,
}

/// Set on a request from Firehose, and the same each time that it is sent.
pub fn request_id(headers: &HeaderMap) -> Option<String> {
    headers.get("x-amz-firehose-request-id").map(|id| String::from_utf8_lossy(id.as_bytes()).into())
}

/// The records' data, a line each. One that can't be decoded stays as it is, and becomes a dead letter.
pub fn events(request: Bytes, share: &mut Share) -> Result<Bytes, Refusal> {
    let unreadable = |error| Refusal::Unreadable(format!("the body is not a Firehose delivery: {error}"));
    let mut lines = Vec::new();
    for Record { data } in serde_json::from_slice::<Delivery<'_>>(&request).map_err(unreadable)?.records {
        let decoded = BASE64_STANDARD.decode(&*data).unwrap_or_else(|_| data.as_bytes().into());
        match body::inflate(decompressed(&decoded[..]), share) {
            Err(Refusal::Unreadable(_)) => lines.extend(data.as_bytes()),
            inflated => lines.extend(inflated?),
        }
        lines.push(b'\n');
        if lines.len() > body::LARGEST_BODY {
            return Err(Refusal::TooLarge(body::TOO_LARGE));
        }
    }
    share.shrink(request.len());
    Ok(lines.into())
}

pub fn reply(request_id: &str) -> Value {
    json!({"requestId": request_id, "timestamp": jiff::Timestamp::now().as_millisecond()})
}
