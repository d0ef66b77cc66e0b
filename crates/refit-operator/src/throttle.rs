//! How many requests may be in flight. Each 429 takes a permit away, and successes bring it back.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

/// So slow that a server which stays scarce is seldom asked for too much.
const SUCCESSES_FOR_A_PERMIT: usize = 100;

pub(crate) struct Throttle {
    semaphore: Semaphore,
    most: usize,
    state: Mutex<State>,
}

struct State {
    permits: usize,
    successes: usize,
    quiet_until: Instant,
}

impl Throttle {
    pub fn new(most: usize) -> Self {
        let state = State { permits: most, successes: 0, quiet_until: Instant::now() };
        Self { semaphore: Semaphore::new(most), most, state: Mutex::new(state) }
    }

    pub async fn enter(&self) -> SemaphorePermit<'_> {
        let permit = self.semaphore.acquire().await.expect("it is never closed");
        let quiet_until = self.state.lock().quiet_until;
        if quiet_until > Instant::now() {
            tokio::time::sleep_until(quiet_until).await;
        }
        permit
    }

    pub fn succeeded(&self) {
        let mut state = self.state.lock();
        state.successes += 1;
        if state.successes >= SUCCESSES_FOR_A_PERMIT && state.permits < self.most {
            (state.permits, state.successes) = (state.permits + 1, 0);
            self.semaphore.add_permits(1);
        }
    }

    pub fn back_off(&self, permit: SemaphorePermit, pause: Duration) {
        let mut state = self.state.lock();
        (state.quiet_until, state.successes) = (Instant::now() + pause, 0);
        if state.permits > 1 {
            state.permits -= 1;
            permit.forget();
        }
    }
}
