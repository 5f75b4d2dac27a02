//! The fleet's upkeep and gateway, and the plan that they work from.

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde_json::json;

use crate::{
    api::{Fleet, Gateway, IngestPipelineSpec, SecretRef, names, secret_data},
    bucket::Keys,
    gateway,
    operator::{
        cache::namespace_of,
        children::verbatim,
        context::Context,
        pods::{self, Process},
        problem::{Problem, Result},
    },
    plan::{Plan, PlannedPipeline},
    schema::Table,
};

/// Returns what keeps the gateway from serving, if anything does.
pub async fn provide(context: &Context, fleet: &Fleet) -> Result<Option<Problem>> {
    let (namespace, name, caches) = (namespace_of(fleet), fleet.name_any(), &context.caches);
    let (children, plan, passwords) =
        (context.children_of(fleet), plan(context, namespace).await?, context.passwords(namespace).await?);
    let (plan_secret, plan_text) = (names::of_fleet(&name, "plan"), serde_json::to_string(&plan)?);
    children.secret(&plan_secret, |data| _ = data.insert("plan.json".into(), plan_text.clone())).await?;
    let process = |command: &'static str, password: &str| {
        let mut process = Process::new(command, &name, password);
        process.mount_secret("/etc/plan", &plan_secret);
        process.env.push(json!({"name": "TENANTRY_PLAN", "value": "/etc/plan/plan.json"}));
        process
    };

    // A mounted Secret takes a minute to change, and a shorter retention must not outlive its correction.
    let restart_on = names::digest(format!("{plan_text}{}", passwords.upkeep));
    let mut upkeep =
        pods::deployment(Process { restart_on, ..process("upkeep", names::UPKEEP_PASSWORD) }, 1, &context.options);
    upkeep["spec"]["strategy"] = json!({"type": "Recreate"});
    children.ensure(&caches.deployments, &names::of_fleet(&name, "upkeep"), upkeep).await?;

    let (settings, object) = (&fleet.spec.gateway, names::of_fleet(&name, "gateway"));
    let mut gateway = Process { resources: settings.resources.clone(), ..process("gateway", names::GATEWAY_PASSWORD) };
    gateway.env.push(json!({"name": "TENANTRY_SETTINGS", "value": verbatim(&json!(Gateway { replicas: 1, ..settings.clone() }).to_string())}));
    if let Some(tls) = &settings.tls {
        gateway.serve_https(&context.service_certificate(&children, namespace, &object, tls).await?);
    }
    let key_secret = settings.jwt.as_ref().and_then(|jwt| jwt.secret_ref.as_ref());
    gateway.env.extend(key_secret.map(|secret| pods::from_secret("TENANTRY_JWT_KEY", &secret.name, "key")));
    let archives: Vec<_> = plan
        .pipelines
        .iter()
        .filter_map(|(table, each)| Some((table, &each.spec.archive.as_ref()?.s3, &each.archive_keys)))
        .collect();
    gateway.restart_on =
        names::digest(json!([archives, passwords.gateway, jwt_key(context, namespace, key_secret).await?]).to_string());
    children.ensure(&caches.services, &object, pods::service("gateway", &name)).await?;
    let deployment = children
        .ensure(&caches.deployments, &object, pods::deployment(gateway, settings.replicas, &context.options))
        .await?;
    let is_rolled_out = pods::is_rolled_out(&deployment, settings.replicas as i32);
    Ok((!is_rolled_out)
        .then(|| Problem::progress("RollingOut", format!("waiting for the pods of Deployment {object}"))))
}

async fn jwt_key(context: &Context, namespace: &str, secret: Option<&SecretRef>) -> Result<String> {
    let Some(SecretRef { name }) = secret else { return Ok(String::new()) };
    let key =
        context.api::<Secret>(namespace).get_opt(name).await?.and_then(|secret| secret_data(&secret).remove("key"));
    let key = key.ok_or_else(|| {
        Problem::fault("SecretMissing", format!("gateway.jwt needs the key key of Secret {name}; create it"))
    })?;
    gateway::static_key(&key)
        .map_err(|error| Problem::fault("BadSecret", format!("the key in Secret {name} can't be used: {error}")))?;
    Ok(key)
}

async fn plan(context: &Context, namespace: &str) -> Result<Plan> {
    let mut plan = Plan { namespace: namespace.into(), ..Plan::default() };
    for pipeline in context.caches.pipelines.list(namespace) {
        let spec = IngestPipelineSpec { replicas: 1, resources: None, ..pipeline.spec.clone() };
        let archive_keys = archive_keys(context, namespace, &spec).await?;
        plan.pipelines.insert(Table::of(&pipeline.name_any(), &spec).name, PlannedPipeline { spec, archive_keys });
    }
    Ok(plan)
}

async fn archive_keys(context: &Context, namespace: &str, spec: &IngestPipelineSpec) -> Result<Option<Keys>> {
    let Some(secret) = spec.archive.as_ref().and_then(|archive| archive.s3.bucket.secret_ref.as_ref()) else {
        return Ok(None);
    };
    let data =
        context.api::<Secret>(namespace).get_opt(&secret.name).await?.as_ref().map(secret_data).unwrap_or_default();
    let value = |key: &str| data.get(key).map(|value| value.trim().to_owned());
    Ok(value("accessKeyId").zip(value("secretAccessKey")))
}
