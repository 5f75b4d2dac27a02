use std::time::Duration;

use futures::future::join_all;
use rdkafka::{
    message::{Header, OwnedHeaders},
    producer::FutureRecord,
};

use crate::{
    COLUMNS, check_exactly_once, count, disrupt, event, lab, round,
    support::{
        kafka::{Kafka, PASSWORD, USER},
        own_address, until,
    },
};

const GROUP: &str = "tenantry.default.events";

fn spec(kafka: &Kafka, port: u16, more: &str) -> String {
    let quick = "{session.timeout.ms: '2000', heartbeat.interval.ms: '200', topic.metadata.refresh.interval.ms: '500'}";
    format!(
        "{{source: {{kafka: {{brokers: ['{}:{port}'], topics: [events], properties: {quick}, {more}}}}}, {COLUMNS}}}",
        kafka.host
    )
}

async fn produce(kafka: &Kafka, partition: i32, payload: &str) {
    kafka.producer.send(FutureRecord::<(), _>::to("events").partition(partition).payload(payload), None).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn messages_count_once_through_kills_rebalances_moves_and_a_rewind() {
    let (kafka, lab) = tokio::join!(Kafka::start(own_address()), lab());
    kafka.create_topic("events", 4).await;
    let spec = spec(&kafka, 19092, "");
    let mut workers = [lab.worker("events", &spec).await, lab.worker("events", &spec).await];
    let produce_all = async {
        for first in (0..6000).step_by(20) {
            let messages =
                (first..first + 20).flat_map(|n| round(n).into_iter().map(move |(_, event)| (n as i32 % 4, event)));
            join_all(messages.map(async |(partition, event)| produce(&kafka, partition, &event).await)).await;
            tokio::time::sleep(Duration::from_millis(30)).await;
        }
    };
    tokio::join!(produce_all, disrupt(&lab, &mut workers, 6000));
    check_exactly_once(&lab, 6000).await;
    let messages = (0..6000).flat_map(round).count() as i64;
    until("Kafka is told", async || kafka.committed(GROUP, "events", 4) == messages).await;

    // A new group reads every message again.
    let rereader = lab.worker("events", &spec.replace("topics:", "group: other, topics:")).await;
    until("all are read again", async || kafka.committed("other", "events", 4) == messages).await;
    until("no lag is left", async || rereader.metric(&["consumer_lag"]).await == 0.0).await;
    check_exactly_once(&lab, 6000).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shard_that_is_down_holds_up_only_its_tenants_and_a_new_topic_is_not_taken_for_the_old() {
    let (kafka, mut lab) = tokio::join!(Kafka::start(own_address()), lab());
    kafka.create_topic("events", 1).await;
    let worker = lab.worker("events", &spec(&kafka, 19092, "")).await;
    produce(&kafka, 0, &(event("left", 0) + &event("right", 0))).await;
    until("the first message is stored", async || kafka.committed(GROUP, "events", 1) == 1).await;
    lab.shards[1].server.kill();
    for n in 1..5 {
        produce(&kafka, 0, &event("right", n)).await;
        produce(&kafka, 0, &event("left", n)).await;
    }
    until("the other tenant's are stored", async || lab[0].sql("SELECT count(*) FROM events").await == "5").await;
    until("the lag shows", async || worker.metric(&["consumer_lag"]).await == 8.0).await;
    assert_eq!(kafka.committed(GROUP, "events", 1), 1);
    lab.shards[1].server.resume().await;
    until("the held ones are stored", async || count(&lab, "SELECT count(*) FROM events").await == 10).await;

    kafka.delete_topic("events").await;
    until("the missing topic is reported", async || {
        lab[0].sql("SELECT trouble FROM tenantry.reports").await.contains("events")
    })
    .await;
    kafka.create_topic("events", 1).await;
    let producer: rdkafka::producer::FutureProducer =
        rdkafka::ClientConfig::new().set("bootstrap.servers", format!("{}:19092", kafka.host)).create().unwrap();
    producer.send(FutureRecord::<(), _>::to("events").payload(&event("left", 5)), None).await.unwrap();
    until("offset 0 of the new topic is stored", async || lab[0].sql("SELECT count(*) FROM events").await == "6").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn tls_and_sasl_are_checked_and_the_tenant_may_be_in_the_key_or_a_header() {
    let (kafka, lab) = tokio::join!(Kafka::start(own_address()), lab());
    kafka.create_topic("events", 1).await;
    let headers = OwnedHeaders::new().insert(Header { key: "customer", value: Some("mover") });
    let message = FutureRecord::to("events").key("left").headers(headers).payload(r#"{"time":1772600767,"n":1}"#);
    kafka.producer.send(message, None).await.unwrap();
    let start = async |pipeline: &str, more: &str, secret: &[(&str, &str)]| {
        let mut worker =
            lab.idle_worker(pipeline, &spec(&kafka, 19094, &format!("tls: true, sasl: PLAIN, {more}"))).await;
        worker.mount_secret(secret);
        worker.start().await;
        worker
    };
    let right = [("username", USER), ("password", PASSWORD), ("ca.crt", &kafka.certificate())];
    for (pipeline, more, tenant) in
        [("keyed", "tenantFrom: Key", "left"), ("headed", "tenantFrom: Header, tenantHeader: customer", "mover")]
    {
        let _worker = start(pipeline, more, &right).await;
        until("the message is stored", async || {
            lab[0].sql(&format!("SELECT tenant_id FROM {pipeline}")).await == tenant
        })
        .await;
    }
    for (pipeline, secret, cause) in [
        ("untrusted", &right[..2], "certificate"),
        ("refused", &[right[0], ("password", "wrong"), right[2]], "uthentication"),
    ] {
        let _worker = start(pipeline, "", secret).await;
        let trouble = format!("SELECT trouble FROM tenantry.reports WHERE pipeline = '{pipeline}'");
        until(&format!("the {cause} is blamed"), async || lab[0].sql(&trouble).await.contains(cause)).await;
    }
}
