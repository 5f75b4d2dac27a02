//! What all of the operator's pods share: they pass the `restricted` Pod Security level.

use serde_json::{Value, json};

/// A pod's spec around one container.
pub fn restricted(user: u32, mut container: Value) -> Value {
    container["securityContext"] =
        json!({"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}});
    json!({
        "automountServiceAccountToken": false,
        // With a Service for each tenant, these variables would overflow a process's environment.
        "enableServiceLinks": false,
        "securityContext": {
            "runAsNonRoot": true,
            "runAsUser": user,
            "runAsGroup": user,
            "fsGroup": user,
            "fsGroupChangePolicy": "OnRootMismatch",
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container],
    })
}

pub fn from_secret(variable: &str, secret: &str, key: &str) -> Value {
    json!({"name": variable, "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}})
}

pub fn pull_secrets(names: &[String]) -> Value {
    names.iter().map(|name| json!({"name": name})).collect()
}
