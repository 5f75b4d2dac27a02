//! Who sent a request.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::http::{HeaderMap, header::AUTHORIZATION};
use base64::prelude::*;
use parking_lot::Mutex;

use super::refusal::Refusal;
use crate::{ingest::delivery::Unavailable, routing::Router, store::accounts};

/// A replaced token works for this long at most. A deleted Tenant's rows are refused at once, by its shard.
const REMEMBERED: Duration = Duration::from_secs(1);

pub struct Gate {
    pipeline_token: Vec<u8>,
    recent: Mutex<HashMap<Vec<u8>, (String, Instant)>>,
}

impl Gate {
    pub fn new(pipeline_token: &str) -> Self {
        Self { pipeline_token: accounts::hash(pipeline_token.trim()), recent: Mutex::default() }
    }

    /// The tenant whose token it is, or None for the pipeline's.
    pub async fn sender(&self, headers: &HeaderMap, router: &Arc<Router>) -> Result<Option<String>, Refusal> {
        // Only hashes are compared, so timing tells nothing of a token.
        let hash = accounts::hash(&token(headers).ok_or(Refusal::Unauthorized)?);
        if hash == self.pipeline_token {
            return Ok(None);
        }
        if let Some((tenant, _)) = self.recent.lock().get(&hash).filter(|(_, seen)| seen.elapsed() < REMEMBERED) {
            return Ok(Some(tenant.clone()));
        }
        let found = router.authenticate(&hash).await.map_err(|shard| Unavailable::shard(&shard))?;
        let tenant = found.ok_or(Refusal::Unauthorized)?;
        self.recent.lock().insert(hash, (tenant.clone(), Instant::now()));
        Ok(Some(tenant))
    }
}

/// Basic credentials have the token as their password, or as their only part.
fn token(headers: &HeaderMap) -> Option<String> {
    let text = |name: &str| headers.get(name)?.to_str().ok();
    let token = match text(AUTHORIZATION.as_str()).and_then(|value| value.split_once(' ')) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => token.into(),
        Some((scheme, pair)) if scheme.eq_ignore_ascii_case("basic") => {
            let pair = String::from_utf8(BASE64_STANDARD.decode(pair.trim()).ok()?).ok()?;
            pair.trim().trim_end_matches(':').rsplit(':').next()?.into()
        }
        _ => text("x-amz-firehose-access-key").or(text(super::TOKEN_HEADER))?.to_owned(),
    };
    Some(token.trim().to_owned()).filter(|token| !token.is_empty())
}
