//! Where a shard is, and a small pool of sessions to it.

use std::time::Duration;

use deadpool_postgres::{Manager, ManagerConfig, Pool, RecyclingMethod, Runtime};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio_postgres::config::{Config, Host, SslMode};

use super::{Error, Result, tls};

pub type Session = deadpool_postgres::Object;
pub type Transaction<'a> = deadpool_postgres::Transaction<'a>;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Pinned so that no server's defaults change what a statement means, or how a checksum prints.
const SETTINGS: &[&str] = &[
    "search_path=pg_catalog",
    r"default_transaction_isolation=read\ committed",
    "TimeZone=UTC",
    "DateStyle=ISO",
    "extra_float_digits=1",
    "bytea_output=hex",
    "row_security=off",
    "jit=off",
    "synchronous_commit=on",
    "statement_timeout=0",
    "lock_timeout=5s",
    "idle_in_transaction_session_timeout=20s",
    "client_connection_check_interval=1s",
    "client_min_messages=error",
];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub host: String,
    pub port: u16,
    pub database: String,
    /// `disable`, `prefer` or `require`.
    pub sslmode: String,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Login {
    pub user: String,
    pub password: String,
}

/// Reads a libpq URI as typed or saved. No error quotes it, since it holds a password.
pub fn parse_uri(uri: &str) -> Result<(Address, Login), String> {
    let config: Config = uri.trim().parse().map_err(|error| Error::Postgres(error).to_string())?;
    let [Host::Tcp(host)] = config.get_hosts() else { return Err("it must name exactly one host".into()) };
    let user = config.get_user().ok_or("it names no user")?;
    let sslmode = match config.get_ssl_mode() {
        SslMode::Disable => "disable",
        SslMode::Prefer => "prefer",
        _ => "require",
    };
    let address = Address {
        host: host.clone(),
        port: config.get_ports().first().copied().unwrap_or(5432),
        database: config.get_dbname().unwrap_or(user).into(),
        sslmode: sslmode.into(),
    };
    let password = String::from_utf8_lossy(config.get_password().unwrap_or_default()).into();
    Ok((address, Login { user: user.into(), password }))
}

impl Address {
    pub fn uri(&self, login: &Login) -> String {
        const RESERVED: &percent_encoding::AsciiSet =
            &percent_encoding::NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'.');
        let [user, password, database] = [&login.user, &login.password, &self.database]
            .map(|part| percent_encoding::utf8_percent_encode(part, RESERVED));
        let host = if self.host.contains(':') { format!("[{}]", self.host) } else { self.host.clone() };
        let options = if self.sslmode == "prefer" { String::new() } else { format!("?sslmode={}", self.sslmode) };
        format!("postgresql://{user}:{password}@{host}:{}/{database}{options}", self.port)
    }

    pub fn roles(&self) -> Roles {
        // Roles are server-wide, so two fleets on one server need different names.
        let suffix = hex::encode(&Sha256::digest(&self.database)[..4]);
        let [workers, readers, movers, upkeep, gateway] =
            ["workers", "readers", "movers", "upkeep", "gateway"].map(|role| format!("tenantry_{role}_{suffix}"));
        Roles { workers, readers, movers, upkeep, gateway }
    }
}

pub struct Roles {
    /// The login of ingest workers.
    pub workers: String,
    /// The group of all tenants' logins.
    pub readers: String,
    /// The group of the logins that subscriptions use.
    pub movers: String,
    /// The login of the upkeep process.
    pub upkeep: String,
    /// The login of gateways, which may take on any tenant's role.
    pub gateway: String,
}

/// One shard's database, as one user.
#[derive(Clone)]
pub struct Database {
    pub shard: String,
    pub address: Address,
    pub login: Login,
    pool: Pool,
}

impl Database {
    /// Connects only when a session is first needed.
    pub fn new(shard: &str, address: Address, login: Login, application: &str, most_sessions: usize) -> Result<Self> {
        let mut config: Config = address.uri(&login).parse()?;
        config
            .application_name(application)
            .options(SETTINGS.iter().map(|setting| format!("-c {setting} ")).collect::<String>())
            .keepalives_idle(Duration::from_secs(5))
            .keepalives_interval(Duration::from_secs(2))
            .tcp_user_timeout(Duration::from_secs(15));
        let manager = Manager::from_config(
            config,
            tls::connector().map_err(|error| Error::Blocked(error.to_string()))?,
            ManagerConfig { recycling_method: RecyclingMethod::Verified },
        );
        let pool = Pool::builder(manager)
            .max_size(most_sessions)
            .runtime(Runtime::Tokio1)
            .create_timeout(Some(CONNECT_TIMEOUT))
            .recycle_timeout(Some(Duration::from_secs(1)))
            .wait_timeout(Some(2 * CONNECT_TIMEOUT))
            .build()
            .map_err(|error| Error::Blocked(error.to_string()))?;
        Ok(Self { shard: shard.into(), address, login, pool })
    }

    pub async fn session(&self) -> Result<Session> {
        self.pool.get().await.map_err(|error| Error::unreachable(&self.shard, &error))
    }

    /// Closes sessions that have lain unused, so that a burst doesn't keep a shard's connections.
    pub fn shrink(&self) {
        self.pool.retain(|_, usage| usage.last_used() < Duration::from_secs(30));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uri_survives_odd_characters_and_a_trailing_newline() {
        let address = Address { host: "::1".into(), port: 6432, database: "a b/c".into(), sslmode: "require".into() };
        let login = Login { user: "me@corp".into(), password: "p:/?#'\\é".into() };
        assert!(parse_uri(&format!("{}\r\n", address.uri(&login))).unwrap() == (address, login));
    }

    #[test]
    fn a_bad_uri_is_refused_without_showing_its_password() {
        for uri in ["postgresql://u:hunter2@a,b/db", "postgresql://u:hunter2@a:port/db", "mysql://u:hunter2@a/db"] {
            assert!(!parse_uri(uri).err().unwrap().contains("hunter2"));
        }
    }
}
