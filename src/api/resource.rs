//! What the operator and the command line both need of any resource.

use std::{collections::BTreeMap, fmt::Debug};

use k8s_openapi::{NamespaceResourceScope, api::core::v1::Secret};
use kube::Resource;
use serde::{Serialize, de::DeserializeOwned};

use super::*;

/// A namespaced kind that the operator reads and writes.
pub trait Kind:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + Debug
    + Serialize
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
}

impl<K> Kind for K where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + Serialize
        + DeserializeOwned
        + Send
        + Sync
        + 'static
{
}

pub trait Reported: Kind {
    type Status: Clone + Default + Serialize + Send + Sync;

    fn status(&self) -> Self::Status;
    fn set_status(&mut self, status: Self::Status);
    fn conditions(status: &mut Self::Status) -> &mut Conditions;
}

macro_rules! reported {
    ($($kind:ty: $status:ty),*) => {$(
        impl Reported for $kind {
            type Status = $status;

            fn status(&self) -> $status {
                self.status.clone().unwrap_or_default()
            }

            fn set_status(&mut self, status: $status) {
                self.status = Some(status);
            }

            fn conditions(status: &mut $status) -> &mut Conditions {
                &mut status.conditions
            }
        }
    )*};
}

reported!(
    Fleet: FleetStatus, Shard: ShardStatus, Tenant: TenantStatus,
    IngestPipeline: IngestPipelineStatus, TenantMigration: TenantMigrationStatus, Erasure: ErasureStatus, Query: QueryStatus,
    AlertRule: AlertRuleStatus
);

pub type SecretData = BTreeMap<String, String>;

pub fn secret_data(secret: &Secret) -> SecretData {
    let entries = secret.data.iter().flatten();
    entries.map(|(key, value)| (key.clone(), String::from_utf8_lossy(&value.0).into())).collect()
}
