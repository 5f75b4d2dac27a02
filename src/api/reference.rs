//! The manual's page on every kind and field, made from the definitions.

use serde_json::Value;

use super::crds;

/// Their own fields are Kubernetes', and described there.
const BORROWED: [&str; 6] = ["tolerations", "tenantSelector", "conditions", "sql", "ingest", "gateway"];

pub fn markdown() -> anyhow::Result<String> {
    let mut page = String::from(
        "# Every kind and field\n\nAll are in `tenantry.dev/v1alpha1`. `make crds` writes this page, and `kubectl explain` says the same.\n",
    );
    for (_, yaml) in crds::files()? {
        let crd: Value = serde_saphyr::from_str(&yaml)?;
        let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        page += &format!("\n## {}\n\n{}\n\n", text(&crd["spec"]["names"]["kind"]), text(&schema["description"]));
        page += "| Field | Type | Default | Meaning |\n|---|---|---|---|\n";
        for part in ["spec", "status"] {
            describe(&mut page, part, &schema["properties"][part]);
        }
    }
    Ok(page)
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from).replace('|', "\\|").replace('\n', " ")
}

fn describe(page: &mut String, path: &str, schema: &Value) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let is_required = schema["required"].as_array().is_some_and(|all| all.contains(&name.as_str().into()));
        let default = match &field["default"] {
            Value::Null if is_required => "required".into(),
            Value::Null | Value::Object(_) | Value::Array(_) => String::new(),
            value => format!("`{}`", text(value)),
        };
        *page += &format!("| `{path}.{name}` | {} | {default} | {} |\n", kind(field), text(&field["description"]));
        match field["type"].as_str() {
            Some("array") if !BORROWED.contains(&name.as_str()) => {
                describe(page, &format!("{path}.{name}[]"), &field["items"])
            }
            _ if name != "tenantSelector" => describe(page, &format!("{path}.{name}"), field),
            _ => {}
        }
    }
}

fn kind(field: &Value) -> String {
    match (field["type"].as_str(), field["enum"].as_array()) {
        (_, Some(values)) => values
            .iter()
            .filter(|value| !value.is_null())
            .map(|value| format!("`{}`", text(value)))
            .collect::<Vec<_>>()
            .join(", "),
        (Some("array"), _) => format!("list of {}", kind(&field["items"])),
        (Some("object"), _) if field["additionalProperties"].is_object() => "map".into(),
        (other, _) => other.unwrap_or("quantity").into(),
    }
}
