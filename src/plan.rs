//! What the operator tells a fleet's upkeep, which doesn't use the Kubernetes API.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{api::IngestPipelineSpec, archive::Archive, bucket::Keys};

#[derive(Default, Serialize, Deserialize)]
pub struct Plan {
    pub namespace: String,
    /// By the name of their tables.
    pub pipelines: BTreeMap<String, PlannedPipeline>,
}

#[derive(Serialize, Deserialize)]
pub struct PlannedPipeline {
    pub spec: IngestPipelineSpec,
    pub archive_keys: Option<Keys>,
}

impl Plan {
    /// None if the table has no archive.
    pub fn archive(&self, table: &str) -> anyhow::Result<Option<Archive>> {
        let Some((pipeline, archive)) =
            self.pipelines.get(table).and_then(|pipeline| Some((pipeline, pipeline.spec.archive.as_ref()?)))
        else {
            return Ok(None);
        };
        if let (Some(secret), None) = (&archive.s3.bucket.secret_ref, &pipeline.archive_keys) {
            anyhow::bail!("Secret {} doesn't exist, or lacks accessKeyId or secretAccessKey", secret.name);
        }
        Archive::open(&archive.s3, pipeline.archive_keys.clone(), &self.namespace).map(Some)
    }
}
