use std::time::Duration;

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use super::commit::Outcome;

type Labelled<Value> = Family<[(&'static str, Value); 1], Counter>;

pub struct Metrics {
    pub bytes: Counter,
    pub repaired: Counter,
    pub requests: Labelled<u16>,
    pub request_seconds: Histogram,
    rows: Counter,
    duplicates: Counter,
    dead_letters: Labelled<&'static str>,
    commit_events: Histogram,
    commit_seconds: Histogram,
}

impl Metrics {
    pub fn new(registry: &mut Registry) -> Self {
        let seconds = || Histogram::new(exponential_buckets(0.001, 2.0, 16));
        let metrics = Self {
            bytes: Counter::default(),
            repaired: Counter::default(),
            requests: Family::default(),
            request_seconds: seconds(),
            rows: Counter::default(),
            duplicates: Counter::default(),
            dead_letters: Family::default(),
            commit_events: Histogram::new(exponential_buckets(1.0, 4.0, 9)),
            commit_seconds: seconds(),
        };
        let own = registry.sub_registry_with_prefix("tenantry_ingest");
        own.register("bytes", "Bytes of events, after decompression", metrics.bytes.clone());
        own.register("repaired_events", "Events in which a character became U+FFFD", metrics.repaired.clone());
        own.register("requests", "Requests by status", metrics.requests.clone());
        own.register("request_seconds", "Time from a request's arrival to its answer", metrics.request_seconds.clone());
        own.register("rows", "Rows stored", metrics.rows.clone());
        own.register("duplicates", "Events that were stored already", metrics.duplicates.clone());
        own.register("dead_letters", "Dead letters stored, by reason", metrics.dead_letters.clone());
        own.register("commit_events", "Events in a transaction", metrics.commit_events.clone());
        own.register("commit_seconds", "Time of a transaction", metrics.commit_seconds.clone());
        metrics
    }

    pub fn committed(&self, outcome: &Outcome, events: usize, time: Duration) {
        self.rows.inc_by(outcome.tallies.iter().flatten().map(|tally| tally.accepted).sum());
        self.duplicates.inc_by(outcome.tallies.iter().flatten().map(|tally| tally.duplicates).sum());
        for reason in &outcome.reasons {
            self.dead_letters.get_or_create(&[("reason", reason)]).inc();
        }
        self.commit_events.observe(events as f64);
        self.commit_seconds.observe(time.as_secs_f64());
    }
}
