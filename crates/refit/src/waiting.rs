//! For commands that wait for the cluster: progress on standard error, a timeout, and Ctrl-C.

use std::time::Duration;

/// How often the cluster is asked.
pub const REFRESH: Duration = Duration::from_millis(500);

pub enum Waited<T> {
    Done(T),
    TimedOut,
    Interrupted,
}

/// From the first call on, Ctrl-C no longer ends the program. So all that is slow after it must be waited for here too.
pub async fn wait<T>(timeout: Option<refit_api::Duration>, work: impl Future<Output = T>) -> Waited<T> {
    tokio::select! {
        // Ctrl-C is caught before the work has changed anything.
        biased;
        _ = tokio::signal::ctrl_c() => Waited::Interrupted,
        done = work => Waited::Done(done),
        () = tokio::time::sleep(timeout.map_or(Duration::MAX, Into::into)) => Waited::TimedOut,
    }
}

/// Prints a line whenever it differs from the last.
#[derive(Default)]
pub struct ProgressLine(String);

impl ProgressLine {
    pub fn show(&mut self, line: String) {
        if line != self.0 {
            eprintln!("{} {line}", jiff::Timestamp::now().strftime("%H:%M:%S"));
            self.0 = line;
        }
    }
}
