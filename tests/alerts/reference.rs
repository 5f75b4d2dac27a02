//! What each rule means, computed the plain way from all events at once.

use std::collections::BTreeSet;

#[derive(Clone)]
pub struct Event {
    pub tenant: &'static str,
    /// In seconds.
    pub time: i64,
    pub kind: &'static str,
    pub host: String,
    pub n: Option<i64>,
    /// Of the second pipeline.
    pub is_login: bool,
}

type Holds = fn(&Event, &[&Event]) -> bool;

/// The values in the 20 seconds up to the event.
fn window(at: &Event, group: &[&Event]) -> Vec<i64> {
    let inside = group.iter().filter(|event| !event.is_login && (at.time - 19..=at.time).contains(&event.time));
    if at.is_login || at.n.is_none() { Vec::new() } else { inside.filter_map(|event| event.n).collect() }
}

fn failures_before(at: &Event, group: &[&Event]) -> usize {
    group
        .iter()
        .filter(|event| !event.is_login && event.kind == "fail" && (at.time - 20..at.time).contains(&event.time))
        .count()
}

/// Each rule's name, its spec, and whether it holds at an event of a group. All resolve after 20 seconds.
pub const RULES: [(&str, &str, Holds); 10] = [
    ("filter", "where: event.kind == 'fail' && event.n > 90, resolveAfter: 20s", |at, _| {
        !at.is_login && at.kind == "fail" && at.n > Some(90)
    }),
    ("count", "where: event.kind == 'fail', window: 20s, threshold: {count: 4}", |at, group| {
        let is_counted =
            |event: &Event| !event.is_login && event.kind == "fail" && (at.time - 19..=at.time).contains(&event.time);
        is_counted(at) && group.iter().filter(|event| is_counted(event)).count() >= 4
    }),
    ("sum", "window: 20s, threshold: {sum: 330, column: n}", |at, group| window(at, group).iter().sum::<i64>() >= 330),
    ("max", "window: 20s, threshold: {max: 98, column: n}", |at, group| window(at, group).iter().any(|n| *n >= 98)),
    ("min", "window: 20s, threshold: {min: 1, column: n, below: true}", |at, group| {
        window(at, group).iter().any(|n| *n <= 1)
    }),
    ("average", "window: 20s, threshold: {average: 75, column: n}, delay: 1h", |at, group| {
        let values = window(at, group);
        !values.is_empty() && values.iter().sum::<i64>() >= 75 * values.len() as i64
    }),
    ("floor", "window: 20s, threshold: {min: 70, column: n}, delay: 1h", |at, group| {
        window(at, group).iter().min().is_some_and(|n| *n >= 70)
    }),
    (
        "sequence",
        "where: event.kind == 'fail', followedBy: {where: event.kind == 'ok', within: 20s}, threshold: {count: 3}",
        |at, group| !at.is_login && at.kind == "ok" && failures_before(at, group) >= 3,
    ),
    (
        "across",
        "where: event.kind == 'fail', followedBy: {pipeline: logins, groupBy: [machine], within: 20s}",
        |at, group| at.is_login && failures_before(at, group) >= 1,
    ),
    (
        "lookup",
        "where: event.n > 85, resolveAfter: 20s, lookup: {table: assets_by_name, key: [host], where: row.critical && event.kind != 'ok'}",
        |at, _| !at.is_login && at.n > Some(85) && at.kind != "ok" && (at.tenant, at.host.as_str()) == ("mover", "h1"),
    ),
];

/// A line for each alert: rule, tenant, host, and the seconds of its first and last hit.
pub fn alerts(events: &[Event]) -> BTreeSet<String> {
    let mut lines = BTreeSet::new();
    for (tenant, host) in events.iter().map(|event| (event.tenant, &event.host)).collect::<BTreeSet<_>>() {
        let group: Vec<_> = events.iter().filter(|event| (event.tenant, &event.host) == (tenant, host)).collect();
        for (rule, _, holds) in RULES {
            let mut hits: Vec<_> = group.iter().filter(|event| holds(event, &group)).map(|event| event.time).collect();
            hits.sort_unstable();
            let episodes = hits.chunk_by(|a, b| b - a <= 20);
            lines.extend(episodes.map(|hits| format!("{rule}|{tenant}|{host}|{}|{}", hits[0], hits[hits.len() - 1])));
        }
    }
    lines
}
