use std::{collections::BTreeMap, fs, path::Path};

use serde_json::Value;
use tenantry::api::{crds, reference};

#[test]
fn the_committed_crds_and_the_charts_copy_are_current() {
    let generated: BTreeMap<_, _> = crds::files().unwrap().into_iter().collect();
    for folder in ["crds", "charts/tenantry/files/crds"] {
        let files = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap().map(Result::unwrap);
        let read =
            |file: fs::DirEntry| (file.file_name().into_string().unwrap(), fs::read_to_string(file.path()).unwrap());
        assert!(files.map(read).collect::<BTreeMap<_, _>>() == generated, "{folder} is stale; run: make crds");
    }
    assert!(
        include_str!("../../docs/reference.md") == reference::markdown().unwrap(),
        "the reference is stale; run: make crds"
    );
}

#[test]
fn every_field_has_a_description_for_kubectl_explain() {
    fn check(path: &str, schema: &Value) {
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            assert!(field["description"].is_string(), "{path}.{name}");
            check(&format!("{path}.{name}"), field.get("items").unwrap_or(field));
        }
    }
    for (name, yaml) in crds::files().unwrap() {
        let crd: Value = serde_saphyr::from_str(&yaml).unwrap();
        check(&name, &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]);
    }
}
