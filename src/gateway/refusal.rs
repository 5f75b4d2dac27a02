//! The answers other than 200. None quotes anything but the caller's own request and rows.

use axum::{
    Json,
    http::{
        StatusCode,
        header::{RETRY_AFTER, WWW_AUTHENTICATE},
    },
    response::{IntoResponse, Response},
};
use serde_json::json;
use tokio_postgres::error::SqlState;

use crate::store;

#[derive(Debug)]
pub struct Refusal(pub StatusCode, pub String);

impl Refusal {
    pub fn bad_request(message: impl Into<String>) -> Self {
        Self(StatusCode::BAD_REQUEST, message.into())
    }

    pub fn unauthorized(message: impl Into<String>) -> Self {
        Self(StatusCode::UNAUTHORIZED, message.into())
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self(StatusCode::NOT_FOUND, message.into())
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, message.into())
    }

    /// A dedicated shard is named after its tenant, so no shard's name is told.
    pub fn shard_down() -> Self {
        Self::unavailable("the database is not available")
    }
}

impl From<store::Error> for Refusal {
    fn from(error: store::Error) -> Self {
        match error.code().map(|code| (code, &code.code()[..2])) {
            Some((&SqlState::QUERY_CANCELED, _)) => Self::unavailable("the query passed the tenant's statementTimeout"),
            Some((&SqlState::UNDEFINED_TABLE, _)) => Self::not_found("there is no such pipeline or table"),
            Some((_, "22")) => Self::bad_request(format!("the query can't run with these values: {error}")),
            None | Some((_, "08" | "40" | "53" | "55" | "57")) => {
                tracing::warn!(%error, "a shard is not available");
                Self::shard_down()
            }
            Some(_) => {
                tracing::warn!(%error, "a query failed");
                Self(StatusCode::INTERNAL_SERVER_ERROR, "the query failed; the gateway's log says why".into())
            }
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let header = match self.0 {
            StatusCode::UNAUTHORIZED => Some([(WWW_AUTHENTICATE, "Bearer")]),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => Some([(RETRY_AFTER, "1")]),
            _ => None,
        };
        (self.0, header, Json(json!({"error": self.1}))).into_response()
    }
}
