//! Which tenant a token belongs to.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::RwLock;

use super::Router;
use crate::store::{Database, ownership};

/// A replaced token works for this long at most. A deleted Tenant is refused at once, by its shard.
const TOKENS_LAST: Duration = Duration::from_secs(1);
/// For this long after every shard was asked about a token, its tenant's shard alone can vouch for it.
const TOKENS_ARE_FAMILIAR: Duration = Duration::from_secs(10);
const STRAGGLERS: Duration = Duration::from_millis(20);

/// For each token's hash, its tenant, and when the shards said so.
pub(super) type Tokens = RwLock<HashMap<Vec<u8>, (String, Instant)>>;

impl Router {
    /// The tenant that has this token. An error names a shard that might have known it.
    pub async fn authenticate(self: &Arc<Self>, token_hash: &[u8]) -> Result<Option<String>, String> {
        let known = self.tokens.read().get(token_hash).map(|(tenant, seen)| (tenant.clone(), seen.elapsed()));
        match known {
            Some((tenant, age)) if age < TOKENS_LAST => Ok(Some(tenant)),
            Some((tenant, age)) if age < TOKENS_ARE_FAMILIAR && self.owner_vouches(&tenant, token_hash).await => {
                // The others are asked aside, or a busy dedicated shard would slow the pool's tenants.
                let (router, token_hash) = (self.clone(), token_hash.to_vec());
                tokio::spawn(async move { router.survey_token(&token_hash).await });
                Ok(Some(tenant))
            }
            _ => self.survey_token(token_hash).await,
        }
    }

    async fn owner_vouches(&self, tenant_id: &str, token_hash: &[u8]) -> bool {
        let Some(link) = self.cached_owner(tenant_id).filter(|link| link.is_up()) else { return false };
        let holders = async { ownership::by_token(&link.database.session().await?, token_hash).await };
        holders.await.is_ok_and(|holders| holders == [tenant_id])
    }

    /// Asks every shard, and remembers the answer.
    async fn survey_token(self: &Arc<Self>, token_hash: &[u8]) -> Result<Option<String>, String> {
        let found = match self.find_token(token_hash).await {
            Ok(None) if self.refresh().await => self.find_token(token_hash).await,
            Err(_) if self.recheck().await => self.find_token(token_hash).await,
            found => found,
        };
        match &found {
            Ok(Some(tenant)) => self.tokens.write().insert(token_hash.to_vec(), (tenant.clone(), Instant::now())),
            _ => self.tokens.write().remove(token_hash),
        };
        found
    }

    async fn find_token(&self, token_hash: &[u8]) -> Result<Option<String>, String> {
        let (shards, mut missing) = self.shards();
        let ask = async |shard: &Database| {
            (shard.shard.clone(), async { ownership::by_token(&shard.session().await?, token_hash).await }.await)
        };
        let (mut answers, mut found) = (FuturesUnordered::new(), Vec::new());
        for shard in &shards {
            answers.push(ask(shard));
        }
        // Once the tenant is found, another shard that hangs mustn't hold it up.
        while let Ok(Some((shard, answer))) =
            tokio::time::timeout(if found.is_empty() { Duration::MAX } else { STRAGGLERS }, answers.next()).await
        {
            match answer {
                Ok(tenants) => found.extend(tenants),
                Err(_) => missing.push(shard),
            }
        }
        found.sort();
        found.dedup();
        match found.as_slice() {
            [only] => Ok(Some(only.clone())),
            [] => missing.pop().map_or(Ok(None), Err),
            // Two tenants with one token would write as each other, so it works for neither.
            _ => Ok(None),
        }
    }
}
