//! Tenant: a place on a shard, credentials, and a host name that follows it.

mod removal;

use std::{sync::Arc, time::Duration};

use kube::{ResourceExt, runtime::controller::Action};
use serde_json::json;

use super::{
    cache::{is_deleting, namespace_of},
    children::generate,
    context::Context,
    names,
    problem::{Problem, Result, Severity},
    roster::{Connected, waiting_for},
    status::{Ready, Reported},
};
use crate::{
    api::{Limits, Tenant, TenantStatus},
    routing::Whereabouts,
    store::{
        Address, Login,
        accounts::{self, Account},
        logins,
        ownership::Ownership,
    },
};

const REST: Duration = Duration::from_secs(600);
/// There may be thousands waiting for one shard, and its return wakes them anyway.
const SHARD_RETRY: Duration = Duration::from_secs(30);
const DEFAULT_CONNECTIONS: u32 = 20;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

pub async fn reconcile(tenant: Arc<Tenant>, context: Arc<Context>) -> Action {
    let mut status = tenant.status();
    let outcome = if is_deleting(&*tenant) {
        match removal::attempt(&context, &tenant).await {
            Ok(()) => return Action::await_change(),
            Err(problem) => Err(problem),
        }
    } else {
        serve(&context, &tenant, &mut status).await
    };
    let waits_for_shard = outcome.as_ref().is_err_and(|problem| {
        problem.severity == Severity::Fault
            && ["ShardUnreachable", "NoShard"].contains(&problem.reason)
            && !is_deleting(&*tenant)
    });
    let action = context.conclude(&*tenant, status, outcome, REST).await;
    if waits_for_shard { Action::requeue(SHARD_RETRY) } else { action }
}

async fn serve(context: &Context, tenant: &Tenant, status: &mut TenantStatus) -> Result<Ready> {
    let (namespace, id) = (namespace_of(tenant), tenant.id());
    context.set_finalizer(tenant, true).await?;
    let ownership = find_or_place(context, tenant).await?;
    let shard = context.roster(namespace).require(&ownership.owner)?;
    let stored = accounts::get(&shard.database.session().await?, &id).await?;
    check_holder(context, tenant, stored.as_ref())?;

    let (token, password) = credentials(context, tenant, &ownership, &shard).await?;
    let limits = tenant.spec.limits.clone().unwrap_or_default().or(&context.fleet_spec(namespace).tenant_limits);
    let account = account(tenant, &limits, &token, &password);
    if stored.as_ref() != Some(&account) {
        let seen_holder = stored.as_ref().and_then(|stored| stored.holder.as_deref());
        accounts::put(&mut shard.database.session().await?, &id, &account, &password, seen_holder).await?;
    }
    logins::sync(&shard.database, &id).await?;
    let alias = json!({"spec": {"type": "ExternalName", "externalName": shard.alias}});
    context.children_of(tenant).ensure(&context.caches.services, &names::tenant_service(&id), alias).await?;

    if status.shard.replace(ownership.owner.clone()).as_ref() != Some(&ownership.owner) {
        context.caches.shards.wake(namespace, &ownership.owner);
    }
    Ok(match tenant.spec.suspend {
        true => Ready("Suspended", "its events are stored, and its queries are refused".into()),
        false => {
            Ready("Serving", format!("its credentials are in Secret {}", names::tenant_secret(&tenant.name_any())))
        }
    })
}

async fn find_or_place(context: &Context, tenant: &Tenant) -> Result<Ownership> {
    let (namespace, id) = (namespace_of(tenant), tenant.id());
    let mut whereabouts = context.locate(namespace, &id).await?;
    if whereabouts == Whereabouts::Unknown {
        context.place(namespace, &id, &tenant.spec).await?;
        whereabouts = context.locate(namespace, &id).await?;
    }
    match whereabouts {
        Whereabouts::At(ownership) => Ok(ownership),
        Whereabouts::Hidden(shard) => Err(waiting_for(&shard)),
        Whereabouts::Bound(_) | Whereabouts::Unknown => Err(Problem::fleeting()),
    }
}

/// The shard remembers which Tenant an id belongs to, so a second one never gets the first one's rows.
fn check_holder(context: &Context, tenant: &Tenant, stored: Option<&Account>) -> Result<()> {
    let Some(stored) = stored.filter(|stored| stored.holder != tenant.metadata.name) else { return Ok(()) };
    let holder = stored.holder.as_ref().and_then(|name| context.caches.tenants.get(namespace_of(tenant), name));
    match holder.filter(|holder| holder.id() == tenant.id()) {
        Some(holder) => Err(Problem::fault(
            "DuplicateId",
            format!("Tenant {} has this id already; use another spec.id", holder.name_any()),
        )),
        None if tenant.spec.adopt => Ok(()),
        None => Err(Problem::fault(
            "RowsRetained",
            "an earlier Tenant with this id left its rows; set spec.adopt to take them over, or use another spec.id",
        )),
    }
}

/// Keeps the tenant's Secret, and returns its token and password.
async fn credentials(
    context: &Context,
    tenant: &Tenant,
    ownership: &Ownership,
    shard: &Connected,
) -> Result<(String, String)> {
    let namespace = namespace_of(tenant);
    let (database, port) = context.roster(namespace).convention().ok_or_else(Problem::fleeting)?;
    let host = context.host(namespace, &names::tenant_service(&ownership.tenant_id));
    let sslmode = if shard.database.address.sslmode == "require" { "require" } else { "prefer" };
    let (children, name) = (context.children_of(tenant), names::tenant_secret(&tenant.name_any()));
    let secret = children.secret(&name, |data| {
        generate(data, "token");
        let login = Login { user: logins::role_name(&ownership.key), password: generate(data, "password") };
        // Whichever shard the tenant began on, its uri stays as it is.
        let earlier = data.get("uri").and_then(|uri| crate::store::parse_uri(uri).ok());
        let sslmode = earlier.map_or(sslmode.into(), |(address, _)| address.sslmode);
        let uri = Address { host: host.clone(), port, database: database.clone(), sslmode }.uri(&login);
        let derived = [
            ("uri", uri),
            ("host", host.clone()),
            ("port", port.to_string()),
            ("user", login.user),
            ("dbname", database.clone()),
        ];
        data.extend(derived.map(|(key, value)| (key.into(), value)));
    });
    let mut data = secret.await?;
    Ok((generate(&mut data, "token"), generate(&mut data, "password")))
}

fn account(tenant: &Tenant, limits: &Limits, token: &str, password: &str) -> Account {
    Account {
        holder: tenant.metadata.name.clone(),
        active: true,
        suspended: tenant.spec.suspend,
        token_hash: accounts::hash(token),
        password_hash: accounts::hash(password),
        connections: limits.connections.unwrap_or(DEFAULT_CONNECTIONS) as i32,
        timeout: limits.statement_timeout.map_or(DEFAULT_TIMEOUT, |timeout| timeout.0),
        ingest_rate: limits.ingest_events_per_second.map(|rate| rate as i32),
    }
}
