use rdkafka::producer::FutureRecord;

use crate::{
    fleet::{Fleet, events, run},
    support::{
        kafka::{Kafka, PASSWORD, USER},
        s3::{BUCKET, CREDENTIALS, S3},
        until,
    },
};

/// The node's address inside the local cluster's own network.
pub const NODE: std::net::Ipv4Addr = std::net::Ipv4Addr::new(10, 244, 0, 1);

#[tokio::test(flavor = "multi_thread")]
async fn workers_read_kafka_and_s3_with_their_secrets_and_say_when_they_cannot() {
    let fleet = Fleet::starter("sources").await;
    let (kafka, s3) = tokio::join!(Kafka::start(NODE), S3::start(NODE));
    let set_secret = |name: &str, entries: &[(&str, &str)]| {
        let data: std::collections::BTreeMap<_, _> = entries.iter().copied().collect();
        let secret =
            serde_json::json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data});
        fleet.try_kubectl(&["apply", "-f", "-"], &secret.to_string()).unwrap();
    };
    kafka.create_topic("events", 1).await;
    kafka.producer.send(FutureRecord::<(), _>::to("events").payload(&events("acme", 0..3)), None).await.unwrap();
    s3.put("a.ndjson", events("acme", 0..5)).await;
    let from_kafka =
        format!("brokers: ['{NODE}:19094'], topics: [events], tls: true, sasl: PLAIN, secretRef: {{name: kafka}}");
    fleet.apply("IngestPipeline/streamed", &format!("source: {{kafka: {{{from_kafka}}}}}"));
    fleet.apply(
        "IngestPipeline/stored",
        &format!("source: {{s3: {{bucket: {BUCKET}, endpoint: '{}', secretRef: {{name: s3}}}}}}", s3.endpoint),
    );
    fleet.expect_reason("ingestpipeline/streamed", "SecretMissing").await;
    set_secret("kafka", &[("username", USER), ("password", PASSWORD), ("ca.crt", &kafka.certificate())]);
    set_secret("s3", &[CREDENTIALS[0], ("secretAccessKey", "wrong")]);
    assert!(fleet.expect_reason("ingestpipeline/stored", "SourceFailing").await.contains("SignatureDoesNotMatch"));
    set_secret("s3", &CREDENTIALS);
    let counts = "SELECT count(*), (SELECT count(*) FROM stored) FROM streamed";
    until("both are read", async || fleet.sql("acme-tenant", counts).await == "3|5").await;
    fleet.all_ready().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn scaling_drops_no_request_and_dead_letters_are_replayed_from_the_command_line() {
    let fleet = Fleet::starter("letters").await;
    let count = fleet.under_writes(0, async {
        for replicas in ["3", "1"] {
            fleet.kubectl(&format!("scale ingestpipeline/events --replicas {replicas}"));
            fleet.expect("ingestpipeline/events", ".status.readyReplicas", replicas).await;
        }
        until("the others are gone", async || fleet.kubectl("get pods -o name").matches("ingest").count() == 1).await;
    });
    let count = count.await;
    fleet
        .sender("events")
        .await
        .post(format!(r#"{{"tenant":"acme","time":1772600767,"value":"-","id":{count}}}"#))
        .await;
    let cli = |action: &str| {
        run(
            "tenantry",
            &["dead-letters", action, "events", "--tenant", "acme", "--since", "1h", "-n", &fleet.namespace],
            "",
        )
    };
    assert!(cli("list").unwrap().contains("value is \\\"-\\\": it is not a number"));
    fleet.kubectl(r#"patch ingestpipeline/events --type merge -p {"spec":{"nullValues":["-"]}}"#);
    fleet.all_ready().await;
    until("the old worker is gone", async || fleet.kubectl("get pods -o name").matches("ingest").count() == 1).await;
    assert_eq!(cli("replay").unwrap(), "1 replayed, 0 left");
    assert_eq!(cli("list").unwrap(), "");
    assert_eq!(fleet.sql("acme-tenant", "SELECT count(*) FROM events WHERE value IS NULL").await, "1");
    assert!(
        run("tenantry", &["dead-letters", "list", "other", "-n", &fleet.namespace], "")
            .unwrap_err()
            .contains("no IngestPipeline other")
    );
}
