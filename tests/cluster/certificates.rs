use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;

use crate::{
    fleet::{Fleet, run},
    support::until,
};

#[tokio::test(flavor = "multi_thread")]
async fn a_users_certificate_is_checked_before_any_shard_shows_it() {
    let fleet = Fleet::starter("certificate").await;
    let mut parameters = CertificateParams::default();
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    parameters.distinguished_name.push(DnType::CommonName, "ours");
    let authority = CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap();
    let supply = |name: String| {
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new([name]).unwrap().signed_by(&key, &authority).unwrap();
        let data = json!({"tls.crt": certificate.pem(), "tls.key": key.serialize_pem(), "ca.crt": authority.pem()});
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "ours"}, "stringData": data});
        fleet.try_kubectl(&["apply", "-f", "-"], &secret.to_string()).unwrap();
    };
    supply("db.example".into());
    fleet.apply("Fleet/analytics", "tls: {secretRef: {name: ours}, overlap: 3s}");
    assert!(fleet.expect_reason("shard/pool-1", "BadCertificate").await.contains("not valid for name"));
    let ca = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&ca, authority.pem()).unwrap();
    let uri = format!("{}?sslmode=verify-full&sslrootcert={}", fleet.secret("acme-tenant", "uri"), ca.path().display());
    let shown = fleet.under_writes(0, async {
        supply(format!("*.{}.svc.cluster.local", fleet.namespace));
        until("the tenant verifies its own host name", async || run("psql", &[&uri, "-c", "SELECT"], "").is_ok()).await;
    });
    shown.await;
    fleet.all_ready().await;
}
