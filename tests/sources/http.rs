use std::time::Duration;

use crate::{COLUMNS, check_exactly_once, disrupt, lab, round, support::worker::answer};

#[tokio::test(flavor = "multi_thread")]
async fn requests_with_an_idempotency_key_count_once() {
    let lab = lab().await;
    let mut workers = [lab.worker("events", COLUMNS).await, lab.worker("events", COLUMNS).await];
    let senders = [0, 1].map(|index| workers[index].sender.clone());
    // Each request goes to both workers at once, and again until it is acknowledged.
    let send = async |sender: usize, first: u64| {
        let body: String = (first..first + 25).flat_map(round).map(|(_, event)| event).collect();
        while answer(senders[sender].request(body.clone()).header("idempotency-key", first)).await.is_err() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let send_all = async {
        for first in (0..4000).step_by(25) {
            tokio::join!(send(0, first), send(1, first), tokio::time::sleep(Duration::from_millis(30)));
        }
    };
    tokio::join!(send_all, disrupt(&lab, &mut workers, 4000));
    tokio::join!(send(0, 0), send(1, 3975));
    check_exactly_once(&lab, 4000).await;
}
