use serde_json::json;
use tenantry::{
    api::{Erased, ErasureSpec},
    mover::protocol::Step,
    store::erasures,
};

use crate::{
    START, ask_duckdb, expect,
    support::{
        lab::{Lab, finish, run_to},
        own_address,
        s3::S3,
        until,
        upkeep::Upkeep,
    },
};

async fn file(lab: &Lab, shard: usize, request: &str) -> erasures::Erasure {
    let spec: ErasureSpec = serde_saphyr::from_str(request).unwrap();
    erasures::file(&mut lab[shard].database.session().await.unwrap(), request, &spec).await.unwrap()
}

async fn erase(lab: &Lab, shard: usize, request: &str) -> erasures::Erasure {
    until("the erasure ends", async || file(lab, shard, request).await.finished).await;
    file(lab, shard, request).await
}

#[tokio::test(flavor = "multi_thread")]
async fn an_erasure_reaches_events_derived_tables_letters_and_the_archive_and_no_other_tenant() {
    let (s3, lab) = tokio::join!(S3::start(own_address()), Lab::start(2));
    let spec = format!(
        "{{columns: [{{name: who, type: text}}, {{name: n, type: bigint}}], latest: [{{name: newest, key: []}}], retention: 30d, archive: {{s3: {}}},
          rollups: [{{name: r, measures: [{{name: high, function: max, column: n}}], intervals: [{{every: 1d}}]}}]}}",
        s3.place()
    );
    let (now, worker) = (jiff::Timestamp::now().as_second(), lab.worker("events", &spec).await);
    for tenant in ["acme", "globex"] {
        lab.tenant(tenant, 0).await;
        let event = |time: i64, who: &str, n: i64| {
            json!({"tenant": tenant, "time": time, "who": who, "n": n, "mail": {"to": who}}).to_string()
        };
        let rows = [
            event(START, "ann", 1),
            event(START, "o'hara", 9),
            event(START + 86_400, "ann", 2),
            event(now, "ann", 3),
            event(now, "o'hara", 8),
        ];
        assert_eq!(worker.post(rows.concat() + &event(0, "o'hara", 0) + &event(0, "ann", 0)).await, [5, 0, 2]);
    }
    let _upkeep = Upkeep::start(&lab, &[("events", &spec)]);
    expect(&lab[0], "SELECT count(*) FROM events", "4").await;

    let mut mover = lab.mover("acme", 0, 1);
    run_to(&mut mover, Step::CutOver).await;
    let request = r#"{tenantId: acme, match: {extra.mail.to: "o'hara"}}"#;
    file(&lab, 0, request).await;
    assert_eq!(finish(&mut mover, false).await, tenantry::api::Phase::Succeeded);
    assert_eq!(
        erase(&lab, 1, request).await.counts,
        Erased { events: 1, archived_events: 1, derived_rows: 3, dead_letters: 1, alerts: 0 }
    );
    let derived =
        "SELECT array_agg(high ORDER BY time), sum(event_count), (SELECT who FROM events_newest) FROM events_r_1d";
    assert_eq!([lab[1].sql(derived).await, lab[0].sql(derived).await], ["{1,2,3}|3|ann", "{9,2,8}|5|o'hara"]);
    let archived = "SELECT tenant_id, sum(n) FROM archive GROUP BY 1 ORDER BY 1";
    assert_eq!(ask_duckdb(&s3, archived).await, "acme|3\nglobex|12");
    assert_eq!(lab[1].sql("SELECT request FROM tenantry.erasures").await, r#"{"tenantId": "acme"}"#);

    for (request, cause) in
        [("{tenantId: acme, match: {nobody: x}}", "no table"), ("{tenantId: acme, match: {'n': x}}", "doesn't fit")]
    {
        assert!(erase(&lab, 1, request).await.trouble.unwrap().contains(cause));
    }
    expect(&lab[1], "SELECT count(*) FROM events", "1").await;
    assert_eq!(
        erase(&lab, 1, "tenantId: acme").await.counts,
        Erased { events: 1, archived_events: 2, derived_rows: 4, dead_letters: 1, alerts: 0 }
    );
    assert_eq!([lab[1].sql(derived).await, ask_duckdb(&s3, archived).await], ["||", "globex|12"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_value_is_found_in_rows_from_before_its_column_and_as_a_word_in_letters() {
    let (lab, spec) = (Lab::start(1).await, "columns: [{name: mail, type: text, from: user.mail}]");
    lab.tenant("acme", 0).await;
    let bad = [r#""josé@x.org""#, r#""jos\u00e9@x.org""#, r#""marijosé@x.org""#, r#""josé@xxorg""#]
        .map(|mail| format!(r#"{{"tenant":"acme","mail":{mail}}}"#));
    let good = json!({"tenant": "acme", "time": START, "user": {"mail": "josé@x.org"}}).to_string();
    lab.worker("events", "{}").await.post(bad.concat() + &good).await;
    lab.worker("events", spec).await.post(good).await;
    let _upkeep = Upkeep::start(&lab, &[("events", spec)]);
    let counts = erase(&lab, 0, "{tenantId: acme, match: {mail: josé@x.org}}").await.counts;
    assert_eq!((counts.events, counts.dead_letters), (2, 2));
}
