//! How many requests may be in flight. Each 429 takes a place away, and successes bring it back.

use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

/// So slow that a server which stays scarce is seldom asked for too much.
const SUCCESSES_FOR_A_PLACE: usize = 100;

pub(crate) struct Throttle {
    slots: Semaphore,
    most: usize,
    state: Mutex<State>,
}

struct State {
    places: usize,
    successes: usize,
    quiet_until: Instant,
}

impl Throttle {
    pub fn new(most: usize) -> Self {
        let state = State { places: most, successes: 0, quiet_until: Instant::now() };
        Self { slots: Semaphore::new(most), most, state: Mutex::new(state) }
    }

    pub async fn enter(&self) -> SemaphorePermit<'_> {
        let slot = self.slots.acquire().await.expect("it is never closed");
        let quiet_until = self.state.lock().expect("no holder panics").quiet_until;
        if quiet_until > Instant::now() {
            tokio::time::sleep_until(quiet_until).await;
        }
        slot
    }

    pub fn succeeded(&self) {
        let mut state = self.state.lock().expect("no holder panics");
        state.successes += 1;
        if state.successes >= SUCCESSES_FOR_A_PLACE && state.places < self.most {
            (state.places, state.successes) = (state.places + 1, 0);
            self.slots.add_permits(1);
        }
    }

    pub fn back_off(&self, slot: SemaphorePermit, pause: Duration) {
        let mut state = self.state.lock().expect("no holder panics");
        (state.quiet_until, state.successes) = (Instant::now() + pause, 0);
        if state.places > 1 {
            state.places -= 1;
            slot.forget();
        }
    }
}
