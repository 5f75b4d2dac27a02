//! The fleet's upkeep process, and the plan that it works from.

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde_json::json;

use crate::{
    api::{Fleet, IngestPipelineSpec},
    bucket::Keys,
    operator::{
        cache::namespace_of,
        children::secret_data,
        context::Context,
        names,
        pods::{self, Process},
        problem::Result,
    },
    plan::{Plan, PlannedPipeline},
    schema::Table,
};

pub async fn provide(context: &Context, fleet: &Fleet) -> Result<()> {
    let (namespace, name) = (namespace_of(fleet), format!("{}-upkeep", names::label(&fleet.name_any(), 50)));
    let (children, plan) = (context.children_of(fleet), serde_json::to_string(&plan(context, namespace).await?)?);
    children.secret(&name, |data| _ = data.insert("plan.json".into(), plan.clone())).await?;
    let mut process = Process::new("upkeep", &fleet.name_any(), names::UPKEEP_PASSWORD);
    process.mount_secret("/etc/plan", &name);
    process.env.push(json!({"name": "TENANTRY_PLAN", "value": "/etc/plan/plan.json"}));
    // A mounted Secret takes a minute to change, and a shorter retention must not outlive its correction.
    process.restart_on = names::digest(plan + &context.passwords(namespace).await?.upkeep);
    let mut deployment = pods::deployment(process, 1, &context.options);
    deployment["spec"]["strategy"] = json!({"type": "Recreate"});
    children.ensure(&context.caches.deployments, &name, deployment).await.map(drop)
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
