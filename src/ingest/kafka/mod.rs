//! Reads Kafka topics. The shards' ledger makes each message count once; the offset committed to
//! Kafka only says where to start again.

mod client;
mod lane;

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures::FutureExt;
use jiff::Timestamp;
use rdkafka::{
    Message, Offset, TopicPartitionList,
    consumer::Consumer as _,
    error::{
        KafkaError,
        RDKafkaErrorCode::{GroupAuthorizationFailed, TopicAuthorizationFailed, UnknownTopicOrPartition},
    },
    message::{BorrowedMessage, Headers},
};
use tokio::task::block_in_place;

use self::{client::Consumer, lane::Lane};
use super::{
    batch::{Origin, Tally},
    decode::{Events, Intake},
    puller::Puller,
};
use crate::api::{KafkaSource, TenantFrom};

const BATCH_BYTES: usize = 16 << 20;
/// Shared by the partitions. One whose part is full of events that must wait is paused.
const HELD_BYTES: usize = 32 << 20;
const IDLE: Duration = Duration::from_millis(50);

struct Reader<'a> {
    puller: &'a Puller,
    source: &'a KafkaSource,
    consumer: &'a Consumer,
    /// By topic, then partition.
    lanes: HashMap<String, HashMap<i32, Lane>>,
    paused: Vec<(String, i32)>,
}

pub async fn consume(puller: &Arc<Puller>, source: &KafkaSource, namespace: &str) -> anyhow::Result<()> {
    let consumer = client::connect(puller, source, namespace)?;
    let reader = Reader { puller, source, consumer: &consumer, lanes: HashMap::new(), paused: Vec::new() };
    let ended = reader.run().await;
    // Closing commits the offsets and leaves the group, which takes a moment.
    block_in_place(|| drop(consumer));
    ended
}

impl Reader<'_> {
    async fn run(mut self) -> anyhow::Result<()> {
        let puller = self.puller;
        while !puller.stop.is_cancelled() {
            let (started, mut parcels) = (Instant::now(), Vec::new());
            for lane in self.lanes.values_mut().flat_map(HashMap::values_mut) {
                puller.pipeline.metrics.decoded(lane.batch.notes);
                parcels.extend(lane.take(|tenant| puller.courier.is_in_debt(tenant)));
            }
            // The next messages are decoded while these are written.
            let (courier, is_idle) = (puller.courier.clone(), parcels.is_empty());
            let attempt = tokio::spawn(async move {
                let attempt = courier.attempt(parcels, &mut Tally::default()).await;
                (attempt.left, started.elapsed())
            });
            self.gather(is_idle).await?;
            let (left, time) = attempt.await?;
            if !is_idle {
                puller.pipeline.metrics.stored_seconds.observe(time.as_secs_f64());
            }
            if !left.is_empty() {
                tokio::time::sleep(IDLE / 5).await;
            }
            for parcel in left {
                let mut lanes = self.lanes.values_mut().flat_map(HashMap::values_mut);
                if let Some(lane) = lanes.find(|lane| Arc::ptr_eq(&lane.origin, &parcel.origin)) {
                    lane.hold(parcel);
                }
            }
            self.acknowledge()?;
        }
        Ok(())
    }

    async fn gather(&mut self, may_wait: bool) -> anyhow::Result<()> {
        let consumer = self.consumer;
        let first = tokio::time::timeout(if may_wait { IDLE } else { Duration::ZERO }, consumer.recv()).await.ok();
        let now = Timestamp::now();
        block_in_place(|| {
            let (mut next, mut bytes) = (first, 0);
            while let Some(received) = next {
                match received {
                    Ok(message) => bytes += self.decode(&message, now)?,
                    Err(KafkaError::MessageConsumption(
                        code @ (UnknownTopicOrPartition | TopicAuthorizationFailed | GroupAuthorizationFailed),
                    )) => {
                        anyhow::bail!("Kafka: {code}, reading {}", self.source.topics.join(", "));
                    }
                    Err(error @ KafkaError::MessageConsumptionFatal(_)) => return Err(error.into()),
                    Err(error) => tracing::debug!(%error, "Kafka"),
                }
                next = if bytes < BATCH_BYTES { consumer.recv().now_or_never() } else { None };
            }
            Ok(())
        })
    }

    /// Returns the memory that it added.
    fn decode(&mut self, message: &BorrowedMessage<'_>, now: Timestamp) -> anyhow::Result<usize> {
        let (pipeline, topic, partition, offset) =
            (&self.puller.pipeline, message.topic(), message.partition(), message.offset());
        if !self.lanes.contains_key(topic) {
            self.lanes.insert(topic.into(), HashMap::new());
        }
        let Some(lanes) = self.lanes.get_mut(topic) else { return Ok(0) };
        // An offset that goes back is a rebalance or a new topic of the same name. Either way all that
        // is held here will come again, or is gone with its topic.
        if lanes.get(&partition).is_none_or(|lane| offset < lane.next) {
            let stream = Some(format!(
                "{}/kafka/{topic}/{}/{partition}",
                pipeline.name,
                client::topic_id(self.consumer, topic)?
            ));
            let origin =
                Origin { label: format!("{topic}, partition {partition}, offset "), stream, ..Origin::default() };
            lanes.insert(partition, Lane::new(origin, offset));
        }
        let Some(lane) = lanes.get_mut(&partition) else { return Ok(0) };
        let (payload, sender, before) =
            (message.payload().unwrap_or_default(), tenant(self.source, message), lane.batch.bytes());
        pipeline.metrics.bytes.inc_by(payload.len() as u64);
        let intake = Intake { decoder: &pipeline.decoder, sender: sender.as_deref(), now };
        Events::of_message(Bytes::copy_from_slice(payload), offset as u64).fill(
            &intake,
            &mut lane.batch,
            usize::MAX,
        )?;
        lane.next = offset + 1;
        // Messages that leave nothing count too, or a run of them would keep the others waiting.
        Ok((lane.batch.bytes() - before).max(payload.len() + 64))
    }

    /// Tells Kafka how far each partition is stored, and pauses those that have too much waiting.
    fn acknowledge(&mut self) -> anyhow::Result<()> {
        let assigned = self.consumer.assignment()?;
        let (mut done, mut full, share) = (TopicPartitionList::new(), Vec::new(), HELD_BYTES / assigned.count().max(1));
        for (topic, lanes) in &mut self.lanes {
            // Its new reader starts from the committed offset, so what is held of it can go.
            lanes.retain(|partition, _| assigned.find_partition(topic, *partition).is_some());
            for (partition, lane) in lanes {
                done.add_partition_offset(topic, *partition, Offset::Offset(lane.unfinished()))?;
                full.extend((lane.held_bytes() > share).then(|| (topic.clone(), *partition)));
            }
        }
        // This fails for a partition that is being taken away, which is as it should be.
        _ = self.consumer.store_offsets(&done);
        self.consumer.resume(&partitions(self.paused.iter().filter(|paused| !full.contains(paused))))?;
        self.consumer.pause(&partitions(full.iter().filter(|full| !self.paused.contains(full))))?;
        self.paused = full;
        Ok(())
    }
}

fn partitions<'a>(named: impl Iterator<Item = &'a (String, i32)>) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    named.for_each(|(topic, partition)| _ = list.add_partition(topic, *partition));
    list
}

fn tenant(source: &KafkaSource, message: &BorrowedMessage<'_>) -> Option<String> {
    let bytes = match source.tenant_from {
        TenantFrom::Field => None,
        TenantFrom::Key => message.key(),
        TenantFrom::Header => {
            message.headers()?.iter().filter(|header| header.key == source.tenant_header).last()?.value
        }
    };
    // Whatever it holds must be text that PostgreSQL takes, and no Tenant has an id this long.
    bytes
        .filter(|bytes| !bytes.is_empty())
        .map(|bytes| format!("{:.257}", String::from_utf8_lossy(bytes)).replace('\0', "\u{fffd}"))
}
