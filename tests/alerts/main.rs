//! Alerts, from events to receivers, on real PostgreSQL, Alertmanager, SMTP and Kafka servers.
#![allow(clippy::unwrap_used)]

mod delivery;
mod reference;
mod streams;
#[path = "../support/mod.rs"]
pub mod support;
mod tenants;

use serde_json::json;

const EVENTS: &str =
    "{id: {from: id}, columns: [{name: kind, type: text}, {name: host, type: text}, {name: n, type: bigint}]}";
/// Midnight on 2026-03-01.
const START: i64 = 1_772_323_200;
const KEY: [(&str, &str); 1] = [("signingKey", "whsec_c2lnbmluZy1rZXk=")];

fn event(tenant: &str, second: i64, kind: &str, host: &str) -> String {
    json!({"tenant": tenant, "time": START + second, "kind": kind, "host": host}).to_string() + "\n"
}
