//! Finds a shard's PostgreSQL server, and starts it if the shard is managed.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Secret};
use kube::ResourceExt;
use serde_json::json;

use super::{
    replicas, volume,
    workload::{SUPERUSER, Workload},
};
use crate::{
    api::{ByteSize, External, Managed, Shard},
    operator::{
        cache::namespace_of,
        children::{generate, secret_data},
        context::Context,
        names,
        problem::{Problem, Result},
    },
    store::{Address, Login, parse_uri},
};

const DEFAULT_DATABASE: &str = "tenantry";
const DEFAULT_PORT: u16 = 5432;

pub struct Server {
    pub address: Address,
    pub login: Login,
    /// The name and the port by which tenants reach it.
    pub alias: String,
    pub tenant_port: u16,
    pub replicas: Vec<Address>,
    /// What isn't as the spec asks, though the server can be used.
    pub shortfall: Option<Problem>,
}

pub async fn provide(context: &Context, shard: &Shard) -> Result<Server> {
    match &shard.spec.external {
        Some(external) => adopt(context, shard, external).await,
        None => run(context, shard, &shard.spec.managed.clone().unwrap_or_default()).await,
    }
}

async fn run(context: &Context, shard: &Shard, managed: &Managed) -> Result<Server> {
    let (namespace, name) = (namespace_of(shard), shard.name_any());
    let (children, caches, object) = (context.lasting_children_of(shard), &context.caches, names::database(&name));
    let (database, port) = convention(context, shard)?;
    let fresh = Address { host: context.host(namespace, &object), port, database, sslmode: "prefer".into() };
    let secret_name = names::admin_secret(&name);
    let secret = children.secret(&secret_name, |data| {
        let login = Login { user: SUPERUSER.into(), password: generate(data, "password") };
        let earlier = data.get("uri").and_then(|uri| parse_uri(uri).ok()).map(|(address, _)| address);
        let address = Address { host: fresh.host.clone(), ..earlier.unwrap_or_else(|| fresh.clone()) };
        data.insert("uri".into(), address.uri(&login));
    });
    let (address, login) = parse_uri(&secret.await?["uri"]).map_err(|cause| Problem::fault("BadSecret", cause))?;
    let workload =
        Workload { shard: &name, managed, address: &address, password: &login.password, options: &context.options };

    let usage = context.roster(namespace).get(&name).and_then(|connected| connected.gauge.lock().disk);
    let claim = |found: Option<&PersistentVolumeClaim>| match found.and_then(|found| found.spec.clone()) {
        None => workload.claim(),
        // Only its size can change, and only upwards, once it is bound.
        Some(spec) => {
            let (mut body, is_bound) = (
                json!({"spec": spec}),
                found.and_then(|found| found.status.as_ref()?.phase.as_deref()) == Some("Bound"),
            );
            let size = &mut body["spec"]["resources"]["requests"]["storage"];
            if is_bound && let Ok(claimed) = serde_json::from_value::<ByteSize>(size.clone()) {
                *size = json!(volume::wanted(&managed.storage, claimed, usage));
            }
            body
        }
    };
    let shortfall = match children.ensure_with(&caches.claims, &object, claim).await {
        Err(problem) if problem.reason == "KubernetesError" && caches.claims.get(namespace, &object).is_some() => {
            Some(Problem::fault("VolumeNotResized", format!("its volume can't grow: {}", problem.message)))
        }
        claimed => claimed.map(|_| None)?,
    };
    children.ensure(&caches.services, &object, workload.service()).await?;
    children.ensure(&caches.stateful_sets, &object, workload.stateful_set()).await?;
    let replicas = replicas::provide(context, shard, &workload).await?;
    Ok(Server { alias: address.host.clone(), tenant_port: address.port, address, login, replicas, shortfall })
}

/// A tenant's `uri` never changes, so a managed shard takes the database name and port of the others.
fn convention(context: &Context, shard: &Shard) -> Result<(String, u16)> {
    let (namespace, roster) = (namespace_of(shard), context.roster(namespace_of(shard)));
    let goes_first =
        |other: &Shard| other.spec.external.is_some() || shard.database_id().is_none() && other.database_id().is_some();
    let is_untried = |other: &Shard| goes_first(other) && !roster.tried.lock().contains(&other.name_any());
    match roster.convention() {
        Some(convention) => Ok(convention),
        None if context.caches.shards.list(namespace).iter().any(|other| is_untried(other)) => Err(Problem::fleeting()),
        None => Ok((DEFAULT_DATABASE.into(), DEFAULT_PORT)),
    }
}

async fn adopt(context: &Context, shard: &Shard, external: &External) -> Result<Server> {
    let (namespace, secret_name) = (namespace_of(shard), &external.secret_ref.name);
    let secret = context.api::<Secret>(namespace).get_opt(secret_name).await?;
    let secret = secret.ok_or_else(|| {
        Problem::fault("SecretMissing", format!("Secret {secret_name} doesn't exist; create it with the key uri"))
    })?;
    let unusable =
        |cause: &str| Problem::fault("BadSecret", format!("the uri in Secret {secret_name} can't be used: {cause}"));
    let uri = secret_data(&secret).remove("uri").ok_or_else(|| unusable("there is no key uri"))?;
    let (mut address, login) = parse_uri(&uri).map_err(|cause| unusable(&cause))?;

    let Ok(ip) = address.host.parse::<IpAddr>() else {
        address.host = qualified(context, namespace, &address.host).await;
        return Ok(Server {
            alias: address.host.clone(),
            tenant_port: address.port,
            address,
            login,
            replicas: Vec::new(),
            shortfall: None,
        });
    };
    // A tenant's host name can only point to another name, so the address gets one.
    let (children, caches, object) = (context.children_of(shard), &context.caches, names::database(&shard.name_any()));
    let tenant_port = context.roster(namespace).convention().map_or(DEFAULT_PORT, |(_, port)| port);
    children
        .ensure(&caches.services, &object, json!({"spec": {"ports": [{"name": "postgres", "port": tenant_port}]}}))
        .await?;
    let endpoints = json!({
        "metadata": {"labels": {"kubernetes.io/service-name": object, "endpointslice.kubernetes.io/managed-by": "tenantry.dev"}},
        "addressType": if ip.is_ipv4() { "IPv4" } else { "IPv6" },
        "ports": [{"name": "postgres", "port": address.port}],
        "endpoints": [{"addresses": [ip]}],
    });
    children.ensure(&caches.endpoints, &object, endpoints).await?;
    Ok(Server {
        alias: context.host(namespace, &object),
        tenant_port,
        address,
        login,
        replicas: Vec::new(),
        shortfall: None,
    })
}

/// The name as a pod in the shard's namespace would read it, written in full.
async fn qualified(context: &Context, namespace: &str, host: &str) -> String {
    let (domain, host) = (&context.options.cluster_domain, host.to_lowercase());
    let in_cluster = format!("{host}.svc.{domain}");
    match host.split('.').collect::<Vec<_>>()[..] {
        [service] => context.host(namespace, service),
        [.., "svc"] => format!("{host}.{domain}"),
        [_, _] if tokio::net::lookup_host((format!("{in_cluster}."), 0)).await.is_ok() => in_cluster,
        _ => host,
    }
}
