//! The objects that run a pipeline. Pure.

use kube::ResourceExt;
use serde_json::{Value, json};

use crate::{
    api::{IngestPipeline, IngestPipelineSpec},
    operator::{Options, children::verbatim, names, pods},
};

/// On a Deployment: a hash of the table that its workers write.
pub const TABLE: &str = "tenantry.dev/table";
const IMAGE_UID: u32 = 65_532;

pub fn service(pipeline: &str) -> Value {
    json!({"spec": {"selector": names::pod_labels("ingest", pipeline), "ports": [{"name": "http", "port": 8080}]}})
}

/// `credentials` is a hash of what the workers read from Secrets when they start.
pub fn deployment(pipeline: &IngestPipeline, table: &str, credentials: &str, options: &Options) -> Value {
    let (name, spec) = (pipeline.name_any(), &pipeline.spec);
    // Without what only Kubernetes acts on, so that scaling restarts no worker.
    let mapping = json!(IngestPipelineSpec { replicas: 1, resources: None, ..spec.clone() });
    let probe = |path: &str| json!({"httpGet": {"path": path, "port": "telemetry"}, "timeoutSeconds": 5});
    let mut startup = probe("/readyz");
    (startup["periodSeconds"], startup["failureThreshold"]) = (1.into(), 3600.into());
    let default_resources = json!({"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "512Mi"}});
    let mut container = json!({
        "name": "ingest",
        "image": options.image,
        "imagePullPolicy": options.image_pull_policy,
        "args": ["ingest"],
        "env": [
            {"name": "TENANTRY_PIPELINE", "value": name},
            {"name": "TENANTRY_SPEC", "value": verbatim(&mapping.to_string())},
            {"name": "TENANTRY_NAMESPACE", "value": pipeline.namespace()},
            {"name": "TENANTRY_SOURCE_SECRET", "value": "/etc/source"},
            {"name": "TENANTRY_SHARDS", "value": "/etc/tenantry/shards.json"},
            pods::from_secret("TENANTRY_TOKEN", &names::ingest(&name), "token"),
            pods::from_secret("TENANTRY_PASSWORD", names::WORKERS_SECRET, "password"),
        ],
        "ports": [{"name": "http", "containerPort": 8080}, {"name": "telemetry", "containerPort": 9090}],
        "resources": spec.resources.as_ref().map_or(default_resources, |resources| json!(resources)),
        "startupProbe": startup,
        "livenessProbe": probe("/healthz"),
    });
    let list = json!([{"key": "shards.json", "path": "shards.json"}]);
    // A Parquet file is spooled to /tmp.
    let mut volumes = vec![
        ("/etc/tenantry", json!({"name": "shards", "secret": {"secretName": names::WORKERS_SECRET, "items": list}})),
        ("/tmp", json!({"name": "tmp", "emptyDir": {}})),
    ];
    volumes.extend(
        spec.source.secret().map(|name| ("/etc/source", json!({"name": "source", "secret": {"secretName": name}}))),
    );
    container["volumeMounts"] =
        volumes.iter().map(|(path, volume)| json!({"name": volume["name"], "mountPath": path})).collect();
    let mut pod = pods::restricted(IMAGE_UID, container);
    pod["terminationGracePeriodSeconds"] = 70.into();
    pod["imagePullSecrets"] = pods::pull_secrets(&options.image_pull_secrets);
    pod["volumes"] = volumes.into_iter().map(|(_, volume)| volume).collect();
    let labels = names::pod_labels("ingest", &name);
    json!({
        "metadata": {"annotations": {TABLE: table}},
        "spec": {
            "replicas": spec.replicas,
            "strategy": {"rollingUpdate": {"maxUnavailable": 0}},
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels, "annotations": {"tenantry.dev/credentials": credentials}}, "spec": pod},
        },
    })
}
