use std::{sync::atomic::AtomicU64, time::Duration};

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use crate::{api::Phase, policy::ShardView};

type Labels = Vec<(&'static str, String)>;
type Gauges = Family<Labels, Gauge<f64, AtomicU64>>;

#[derive(Clone)]
pub struct Metrics {
    pub leader: Gauge,
    pub ended_sessions: Counter,
    reconciles: Family<Labels, Counter>,
    moves: Family<Labels, Counter>,
    write_pause: Histogram,
    shard_up: Gauges,
    shard_tenants: Gauges,
    shard_bytes: Gauges,
    tenant_scan: Gauges,
}

fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.into_iter().map(|(name, value)| (name, value.into())).collect()
}

impl Metrics {
    pub fn new(registry: &mut Registry) -> Self {
        let (leader, ended_sessions, reconciles, moves, shard_up, shard_tenants, shard_bytes, tenant_scan) =
            Default::default();
        let write_pause = Histogram::new(exponential_buckets(0.005, 2.0, 10));
        let metrics = Self {
            leader,
            ended_sessions,
            reconciles,
            moves,
            write_pause,
            shard_up,
            shard_tenants,
            shard_bytes,
            tenant_scan,
        };
        let own = registry.sub_registry_with_prefix("tenantry");
        own.register("leader", "Whether this operator holds the lease", metrics.leader.clone());
        own.register(
            "ended_sessions",
            "Tenants' sessions that were ended from outside",
            metrics.ended_sessions.clone(),
        );
        own.register("reconciles", "Reconciles by kind, and whether they ended Ready", metrics.reconciles.clone());
        own.register("moves", "Finished moves by their last phase", metrics.moves.clone());
        own.register("move_write_pause_seconds", "How long cutovers held writes back", metrics.write_pause.clone());
        own.register("shard_up", "Whether the shard is ready", metrics.shard_up.clone());
        own.register("shard_tenants", "Tenants that the shard owns", metrics.shard_tenants.clone());
        own.register("shard_bytes", "The size of the shard's database", metrics.shard_bytes.clone());
        own.register("tenant_scan_bytes_per_second", "Scan load of a fleet's top tenants", metrics.tenant_scan.clone());
        metrics
    }

    pub fn reconciled(&self, kind: &str, ready: bool) {
        self.reconciles.get_or_create(&labels([("kind", kind), ("ready", &ready.to_string())])).inc();
    }

    pub fn moved(&self, namespace: &str, phase: Phase, write_pause: Option<Duration>) {
        self.moves.get_or_create(&labels([("fleet", namespace), ("phase", &format!("{phase:?}"))])).inc();
        write_pause.inspect(|pause| self.write_pause.observe(pause.as_secs_f64()));
    }

    pub fn shard(&self, namespace: &str, shard: &ShardView) {
        let labels = labels([("fleet", namespace), ("shard", &shard.name)]);
        self.shard_up.get_or_create(&labels).set(u8::from(shard.reachable).into());
        self.shard_tenants.get_or_create(&labels).set(shard.tenants.into());
        self.shard_bytes.get_or_create(&labels).set(shard.bytes as f64);
    }

    pub fn forget_shard(&self, namespace: &str, shard: &str) {
        let labels = labels([("fleet", namespace), ("shard", shard)]);
        for family in [&self.shard_up, &self.shard_tenants, &self.shard_bytes] {
            family.remove(&labels);
        }
    }

    /// None takes the tenant's series away, which keeps their number bounded.
    pub fn tenant_scan(&self, namespace: &str, tenant: &str, bytes_per_second: Option<f64>) {
        let labels = labels([("fleet", namespace), ("tenant", tenant)]);
        match bytes_per_second {
            Some(load) => _ = self.tenant_scan.get_or_create(&labels).set(load),
            None => _ = self.tenant_scan.remove(&labels),
        }
    }
}
