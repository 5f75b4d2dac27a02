//! Tenantry: multi-tenant analytics on PostgreSQL, run by a Kubernetes operator.
//! `docs/contributing.md` has the map of these modules.

pub mod api;
pub mod archive;
pub mod bucket;
pub mod cli;
pub mod demo;
pub mod gateway;
pub mod https;
pub mod ingest;
pub mod kafka;
pub mod mover;
pub mod operator;
pub mod plan;
pub mod policy;
pub mod query;
pub mod routing;
pub mod rules;
pub mod schema;
pub mod store;
pub mod telemetry;
pub mod upkeep;
pub mod value;
