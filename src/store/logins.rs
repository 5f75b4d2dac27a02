//! Tenants' PostgreSQL roles, derived on each shard from the ownership row and the account.

use super::{Database, Result, Roles, Session, Transaction, literal, sessions};

pub fn role_name(key: &str) -> String {
    format!("tenant_{key}")
}

/// Lets the tenant in if this shard owns it and it is active. Otherwise locks it out and ends its sessions.
pub async fn sync(database: &Database, tenant_id: &str) -> Result<()> {
    let mut db = database.session().await?;
    let tx = db.transaction().await?;
    let lock = "SELECT key, owner = (SELECT name FROM tenantry.shard) FROM tenantry.ownership WHERE tenant_id = $1 FOR NO KEY UPDATE";
    let Some(ownership) = tx.query_opt(&tx.prepare_cached(lock).await?, &[&tenant_id]).await? else { return Ok(()) };
    let (key, owned): (&str, bool) = (ownership.get(0), ownership.get(1));
    let read = "SELECT verifier, connections, timeout_ms FROM tenantry.accounts WHERE tenant_id = $1 AND active AND NOT suspended";
    let account = tx.query_opt(&tx.prepare_cached(read).await?, &[&tenant_id]).await?.filter(|_| owned);

    let role = role_name(key);
    let wanted = match &account {
        None => format!("ALTER ROLE {role} NOLOGIN"),
        Some(account) => format!(
            "ALTER ROLE {role} LOGIN PASSWORD {} CONNECTION LIMIT {}; ALTER ROLE {role} SET statement_timeout = {}",
            literal(account.get(0)),
            account.get::<_, i32>(1),
            account.get::<_, i64>(2).min(i32::MAX.into()),
        ),
    };
    if tenant_id != super::HOME && note_applied(&tx, key, &wanted).await? {
        let Roles { readers, gateway, .. } = database.address.roles();
        create_role(&tx, &role, &format!("IN ROLE {readers} ROLE {gateway}")).await?;
        tx.batch_execute(&wanted).await?;
    }
    tx.commit().await?;
    if account.is_none() {
        sessions::end_all_of(&db, &role).await?;
    }
    Ok(())
}

/// Drops the role of a tenant that is being erased.
pub async fn remove(db: &Session, key: &str) -> Result<()> {
    let role = role_name(key);
    sessions::end_all_of(db, &role).await?;
    let key = literal(key);
    let sql = format!(
        "DROP ROLE IF EXISTS {role}; DELETE FROM tenantry.logins WHERE key = {key}; DELETE FROM tenantry.quiet WHERE key = {key}"
    );
    Ok(db.batch_execute(&sql).await?)
}

/// Records a role's settings, and says whether they differ from the last. Passwords can't be read back.
pub(super) async fn note_applied(tx: &Transaction<'_>, key: &str, settings: &str) -> Result<bool> {
    let sql = "INSERT INTO tenantry.logins SELECT $1, $2
        WHERE NOT EXISTS (SELECT FROM tenantry.logins WHERE key = $1 AND applied = $2)
        ON CONFLICT (key) DO UPDATE SET applied = $2";
    Ok(tx.execute(&tx.prepare_cached(sql).await?, &[&key, &settings]).await? == 1)
}

pub(super) async fn create_role(tx: &Transaction<'_>, role: &str, attributes: &str) -> Result<()> {
    if tx.query_opt("SELECT FROM pg_roles WHERE rolname = $1", &[&role]).await?.is_none() {
        tx.batch_execute(&format!("CREATE ROLE {role} {attributes}")).await?;
    }
    Ok(())
}
