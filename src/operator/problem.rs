//! Why a resource isn't Ready.

use std::time::Duration;

use crate::store;

pub type Result<T, E = Problem> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub reason: &'static str,
    pub message: String,
    pub severity: Severity,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Severity {
    /// A race that the next try settles. Nobody is told.
    Fleeting,
    /// Work is under way.
    Progress,
    /// Someone may have to act.
    Fault,
}

impl Problem {
    pub fn fault(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), severity: Severity::Fault }
    }

    pub fn progress(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), severity: Severity::Progress }
    }

    pub fn fleeting() -> Self {
        Self { reason: "Retrying", message: "trying again".into(), severity: Severity::Fleeting }
    }

    pub fn retry_after(&self) -> Duration {
        match self.severity {
            Severity::Fleeting => Duration::from_millis(200),
            Severity::Progress => Duration::from_secs(1),
            Severity::Fault => Duration::from_secs(3),
        }
    }
}

impl From<store::Error> for Problem {
    fn from(error: store::Error) -> Self {
        match error {
            store::Error::Stale => Self::fleeting(),
            store::Error::Unreachable { .. } => Self::fault("ShardUnreachable", error.to_string()),
            store::Error::Blocked(message) => Self::fault("Blocked", message),
            store::Error::Postgres(_) => Self::fault("DatabaseError", error.to_string()),
        }
    }
}

impl From<kube::Error> for Problem {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if status.is_conflict() || status.is_already_exists() => Self::fleeting(),
            kube::Error::Api(status) if status.code == 403 && status.message.contains("cannot") => Self::fault(
                "KubernetesError",
                format!("{}; upgrade the Helm release, which grants what the operator needs", status.message),
            ),
            kube::Error::Api(status) => Self::fault("KubernetesError", status.message),
            other => Self::fault("KubernetesError", other.to_string()),
        }
    }
}

impl From<serde_json::Error> for Problem {
    fn from(error: serde_json::Error) -> Self {
        Self::fault("InternalError", error.to_string())
    }
}
