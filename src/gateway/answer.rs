//! Sends rows as they come. An answer that fails midway breaks its connection, so that it can't pass for whole.

use std::time::Duration;

use axum::{
    body::Body,
    http::{HeaderName, HeaderValue, header},
    response::{IntoResponse, Response},
};
use futures::{Stream, StreamExt, TryStreamExt, stream::BoxStream};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::{
    format::{Encoder, Format},
    refusal::Refusal,
    visit::Visit,
};
use crate::store;

/// A shorter answer is sent whole, so its failure gets a status of its own.
const CHUNK_BYTES: usize = 64 << 10;
/// A caller that reads nothing for this long has left.
const LONGEST_STALL: Duration = Duration::from_secs(15);

/// Each is a field of a JSON answer, and a header of any.
pub type Notes = Vec<(&'static str, Value)>;

struct Answer {
    rows: BoxStream<'static, store::Result<String>>,
    encoder: Encoder,
    notes: Notes,
}

impl Answer {
    /// Also says whether it is the last.
    async fn chunk(&mut self) -> Result<(String, bool), Refusal> {
        let mut out = String::new();
        while out.len() < CHUNK_BYTES {
            match self.rows.try_next().await? {
                Some(row) => self.encoder.row(&row, &mut out),
                None => {
                    self.encoder.end(&self.notes, &mut out);
                    return Ok((out, true));
                }
            }
        }
        Ok((out, false))
    }

    /// A task of its own, so that a caller who stops reading can't keep the connection.
    async fn pump(mut self, first: String, visit: Option<Visit>, body: mpsc::Sender<String>) {
        let send = async |piece| body.send_timeout(piece, LONGEST_STALL).await.is_ok();
        let mut next = Ok((first, false));
        loop {
            match next {
                Ok((chunk, true)) => {
                    visit.into_iter().for_each(Visit::end);
                    // An empty piece says that the answer is whole.
                    _ = send(chunk).await && send(String::new()).await;
                    return;
                }
                Ok((chunk, false)) => {
                    if !send(chunk).await {
                        return;
                    }
                }
                Err(Refusal(_, message)) => {
                    tracing::warn!(error = message, "an answer failed midway");
                    _ = self.encoder.format == Format::Ndjson && send(format!("{}\n", json!({"error": message}))).await;
                    return;
                }
            }
            next = tokio::select! {
                chunk = self.chunk() => chunk,
                () = body.closed() => return,
            };
        }
    }
}

pub async fn respond(
    rows: impl Stream<Item = store::Result<String>> + Send + 'static,
    visit: Option<Visit>,
    encoder: Encoder,
    notes: Notes,
) -> Result<Response, Refusal> {
    let mut headers = header::HeaderMap::new();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(encoder.format.content_type()));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.extend(notes.iter().filter_map(|(name, value)| Some((note_header(name)?, value.as_str()?.parse().ok()?))));
    headers.extend(
        visit
            .as_ref()
            .filter(|visit| visit.is_on_replica)
            .and_then(|_| Some((note_header("replica")?, HeaderValue::from_static("true")))),
    );
    let mut answer = Answer { rows: rows.boxed(), encoder, notes };
    let (first, is_whole) = answer.chunk().await?;
    if is_whole {
        visit.into_iter().for_each(Visit::end);
        return Ok((headers, first).into_response());
    }
    let (body, pieces) = mpsc::channel(1);
    tokio::spawn(answer.pump(first, visit, body));
    let pieces = futures::stream::unfold(Some(pieces), async |pieces| {
        let mut pieces = pieces?;
        match pieces.recv().await {
            Some(piece) if piece.is_empty() => None,
            Some(piece) => Some((Ok(piece), Some(pieces))),
            None => Some((Err(std::io::Error::other("the answer was cut short")), None)),
        }
    });
    Ok((headers, Body::from_stream(pieces)).into_response())
}

pub fn note_header(name: &str) -> Option<HeaderName> {
    format!("tenantry-{name}").parse().ok()
}
