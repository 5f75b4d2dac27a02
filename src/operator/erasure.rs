//! Erasure: filed on its tenant's shard, where upkeep carries it out.

use std::{sync::Arc, time::Duration};

use kube::{ResourceExt, runtime::controller::Action};

use super::{
    cache::namespace_of,
    context::Context,
    problem::{Problem, Result},
    roster::waiting_for,
    status::Ready,
};
use crate::{
    api::{Erased, Erasure, ErasureSpec, Reported},
    routing::Whereabouts,
    store::erasures,
};

const REFUSED: &str = "Refused";

pub async fn reconcile(erasure: Arc<Erasure>, context: Arc<Context>) -> Action {
    let mut status = erasure.status();
    if status.conditions.ready().is_some_and(|ready| ready.status == "True" || ready.reason == REFUSED) {
        return Action::await_change();
    }
    let outcome = follow(
        &context,
        namespace_of(&*erasure),
        &erasure.uid().unwrap_or_default(),
        &erasure.spec,
        &mut status.erased,
    )
    .await;
    context.conclude(&*erasure, status, outcome, Duration::from_secs(1)).await
}

/// Files the erasure under `id`, unless it is filed. Ok once it is done.
pub async fn follow(
    context: &Context,
    namespace: &str,
    id: &str,
    spec: &ErasureSpec,
    erased: &mut Option<Erased>,
) -> Result<Ready> {
    let owner = match context.locate(namespace, &spec.tenant_id).await? {
        Whereabouts::At(ownership) => context.roster(namespace).require(&ownership.owner)?,
        Whereabouts::Hidden(shard) => return Err(waiting_for(&shard)),
        Whereabouts::Bound(_) => return Err(Problem::fleeting()),
        // It must not lie in wait for a tenant that gets this id later.
        Whereabouts::Unknown if context.roster(namespace).databases().is_empty() => {
            return Err(Problem::progress("NoShard", "waiting for a Shard to be ready"));
        }
        Whereabouts::Unknown => return Err(Problem::fault(REFUSED, "no shard has a tenant with this id")),
    };
    let filed = erasures::file(&mut owner.database.session().await?, id, spec).await?;
    *erased = Some(filed.counts);
    match (filed.finished, filed.trouble) {
        (true, None) => Ok(Ready("Erased", "every matching row is gone".into())),
        (true, Some(cause)) => Err(Problem::fault(REFUSED, cause)),
        (false, Some(cause)) => Err(Problem::fault("Stuck", cause)),
        (false, None) if context.fleet(namespace).is_none() => {
            Err(Problem::fault("NoFleet", "erasing needs a Fleet, which runs upkeep"))
        }
        (false, None) => Err(Problem::progress("Erasing", "upkeep erases the rows, once no move of the tenant runs")),
    }
}
