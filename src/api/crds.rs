//! The CustomResourceDefinitions: what the derives give, plus what all kinds share.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::{AlertRule, Erasure, Fleet, IngestPipeline, Query, Shard, Tenant, TenantMigration};

/// Each definition as YAML, with the name of its file in `crds/`.
pub fn files() -> anyhow::Result<Vec<(String, String)>> {
    let tenant_rules = json!([
        {"rule": "size(self.metadata.name) <= 246", "message": "metadata.name is at most 246 characters, to leave room in its Secret's name"},
        {
            "rule": "has(self.spec.id) ? self.spec.id == (has(oldSelf.spec.id) ? oldSelf.spec.id : self.metadata.name) : !has(oldSelf.spec.id) || oldSelf.spec.id == self.metadata.name",
            "message": "id is immutable",
            "fieldPath": ".spec.id",
        },
    ]);
    let short_name = json!([
        {"rule": "size(self.metadata.name) <= 247", "message": "metadata.name is at most 247 characters, to leave room in its Secret's name"},
    ]);
    let pipeline_rules = json!([{
        "rule": "self.metadata.name.matches('^[a-z]([-a-z0-9]{0,46}[a-z0-9])?$')",
        "message": "metadata.name also names a table and a Service: start with a letter and use at most 48 letters, digits and dashes",
    }]);
    [
        file::<Fleet>(None, true),
        file::<Shard>(Some(short_name.clone()), true),
        file::<Tenant>(Some(tenant_rules), true),
        file::<IngestPipeline>(Some(pipeline_rules), true),
        file::<TenantMigration>(None, false),
        file::<Query>(None, false),
        file::<AlertRule>(Some(short_name), false),
        file::<Erasure>(None, false),
    ]
    .into_iter()
    .collect()
}

fn file<K: CustomResourceExt>(rules: Option<Value>, spec_is_optional: bool) -> anyhow::Result<(String, String)> {
    let mut crd = serde_json::to_value(K::crd())?;
    let version = &mut crd["spec"]["versions"][0];
    version["additionalPrinterColumns"] = with_shared_columns(&version["additionalPrinterColumns"]);
    let schema = &mut version["schema"]["openAPIV3Schema"];
    if let Some(rules) = rules {
        schema["x-kubernetes-validations"] = rules;
    }
    if spec_is_optional {
        // Without a default on the parent, the defaults of its fields are skipped.
        schema["properties"]["spec"]["default"] = json!({});
        schema["required"] = json!([]);
    }
    Ok((format!("{}.yaml", K::api_resource().plural), serde_saphyr::to_string(&crd)?))
}

fn with_shared_columns(own: &Value) -> Value {
    let ready = |name: &str, field: &str, priority: u8| json!({"name": name, "type": "string", "priority": priority, "jsonPath": format!(".status.conditions[?(@.type==\"Ready\")].{field}")});
    let first = [ready("Ready", "status", 0), ready("Reason", "reason", 0)];
    let last = [
        json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}),
        ready("Message", "message", 1),
    ];
    first.into_iter().chain(own.as_array().into_iter().flatten().cloned()).chain(last).collect()
}
