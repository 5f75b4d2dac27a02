//! Getting a table's lock without holding up its readers.

use std::time::{Duration, Instant};

use tokio_postgres::error::SqlState;

use crate::store::Result;

/// Tenants' open transactions may keep upkeep from a table for this long. Then they are ended.
const INSIST_AFTER: Duration = Duration::from_secs(6 * 3600);
const TRIES: u32 = 30;

/// Since when a table's lock has been wanted.
#[derive(Default)]
pub struct Patience(Option<Instant>);

impl Patience {
    /// Tries again, with rests in between, while `attempt` is kept from its lock or gives None. It is
    /// told whether to insist. None if it never got through.
    pub async fn persist<T>(&mut self, mut attempt: impl AsyncFnMut(bool) -> Result<Option<T>>) -> Result<Option<T>> {
        for tries in 1..=TRIES {
            match attempt(self.0.get_or_insert_with(Instant::now).elapsed() > INSIST_AFTER).await {
                Ok(None) => {}
                Err(error) if error.is(&SqlState::LOCK_NOT_AVAILABLE) => {}
                settled => {
                    self.0 = None;
                    return settled;
                }
            }
            tokio::time::sleep((tries * tries * Duration::from_millis(50)).min(Duration::from_secs(15))).await;
        }
        Ok(None)
    }
}
