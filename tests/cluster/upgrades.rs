use crate::{
    fleet::{Fleet, events},
    support::until,
};

#[tokio::test(flavor = "multi_thread")]
async fn a_major_upgrade_is_a_drain_from_17_to_18() {
    let fleet = Fleet::empty("major").await;
    let on_17 =
        include_str!("../../manifests/starter.yaml").replace("  managed:\n", "  managed:\n    image: postgres:17\n");
    fleet.try_kubectl(&["apply", "-f", "-"], &on_17).unwrap();
    fleet.all_ready().await;
    let drained = fleet.under_writes(0, async {
        fleet.apply("Shard/pool-2", "");
        assert_eq!(tokio::task::block_in_place(|| fleet.plugin("drain pool-1")).unwrap(), "pool-1 is drained");
    });
    drained.await;
    assert_eq!(
        fleet.get("shards", ".items[*].status.version").split(' ').map(|version| &version[..3]).collect::<Vec<_>>(),
        ["17.", "18."]
    );
    assert_eq!(fleet.get("tenants", ".items[*].status.shard"), "pool-2 pool-2");
}

#[tokio::test(flavor = "multi_thread")]
async fn shards_restart_one_at_a_time_and_a_bad_setting_stops_at_the_first() {
    let fleet = Fleet::starter("rolling").await;
    fleet.apply("Shard/pool-2", "");
    fleet.all_ready().await;
    fleet.sender("events").await.post(events("acme", 0..3)).await;
    let set = |value: &str| {
        ["pool-1", "pool-2"].map(|shard| {
            fleet.apply(&format!("Shard/{shard}"), &format!("managed: {{parameters: {{work_mem: {value}}}}}"))
        })
    };
    set("plenty");
    let reasons = || fleet.get("shards", ".items[*].status.conditions[0].reason");
    until("one is down and the other waits", async || {
        reasons().contains("Queued") && reasons().contains("ShardUnreachable")
    })
    .await;
    let waiting = if reasons().starts_with("Queued") { "pool-1-admin" } else { "pool-2-admin" };
    assert_eq!(fleet.sql(waiting, "SHOW work_mem").await, "4MB");
    set("9MB");
    for secret in ["pool-1-admin", "pool-2-admin"] {
        until("it has the setting", async || fleet.sql(secret, "SHOW work_mem").await == "9MB").await;
    }
    fleet.all_ready().await;
    fleet.assert_rows("acme", 3).await;
}
