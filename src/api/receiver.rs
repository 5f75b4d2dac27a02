//! Where an AlertRule's notices go.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{KafkaCluster, SecretRef};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Receiver {
    /// Each notice is posted as JSON, signed as Standard Webhooks describes.
    Webhook(Webhook),
    /// Prometheus Alertmanager.
    Alertmanager(Alertmanager),
    /// Each notice is a plain-text mail.
    Smtp(Smtp),
    /// Each notice is a JSON message, with the tenant's id as its key.
    Kafka(KafkaTopic),
}

impl Receiver {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Webhook(_) => "webhook",
            Self::Alertmanager(_) => "alertmanager",
            Self::Smtp(_) => "smtp",
            Self::Kafka(_) => "kafka",
        }
    }

    pub fn secret(&self) -> Option<&str> {
        let secret = match self {
            Self::Webhook(webhook) => &webhook.secret_ref,
            Self::Alertmanager(alertmanager) => &alertmanager.secret_ref,
            Self::Smtp(smtp) => &smtp.secret_ref,
            Self::Kafka(kafka) => &kafka.cluster.secret_ref,
        };
        secret.as_ref().map(|secret| secret.name.as_str())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Webhook {
    /// Any 2xx answer counts as delivered. Redirects aren't followed.
    #[schemars(regex(pattern = "^https?://[^ ]+$"))]
    pub url: String,
    /// A Secret with any of `signingKey`, a bearer `token` and `ca.crt`. Without a `signingKey`, that of Secret `<rule>-alert` signs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretRef>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Alertmanager {
    /// Its address, such as `http://alertmanager.monitoring:9093`.
    #[schemars(regex(pattern = "^https?://[^ ]+$"))]
    pub url: String,
    /// A Secret with any of a bearer `token`, `username` and `password`, and `ca.crt`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretRef>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Smtp {
    /// The mail server.
    pub host: String,
    /// Unset, it is 587, 465 or 25, as `security` says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// `StartTLS` and `TLS` verify the server against the Secret's `ca.crt` and the public authorities.
    #[serde(default)]
    pub security: MailSecurity,
    /// The sender's address.
    pub from: String,
    /// The recipients' addresses.
    #[schemars(length(min = 1, max = 50))]
    pub to: Vec<String>,
    /// A Secret with any of `username` and `password`, and `ca.crt`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretRef>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum MailSecurity {
    #[default]
    #[serde(rename = "StartTLS")]
    StartTls,
    #[serde(rename = "TLS")]
    Tls,
    None,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KafkaTopic {
    #[serde(flatten)]
    pub cluster: KafkaCluster,
    /// The topic to write to.
    #[schemars(regex(pattern = "^[-._a-zA-Z0-9]{1,249}$"))]
    pub topic: String,
}
