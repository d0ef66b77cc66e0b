//! How large the next batch is, and whether the last one passed.

use refit_api::{BatchState, Growth, Pace};

use crate::stored::Batches;

/// How far a compartment has come. Lost nodes are among its `nodes`.
#[derive(Clone, Copy)]
pub(super) struct Progress {
    pub nodes: usize,
    pub finished: usize,
    pub failed: usize,
}

impl Progress {
    fn is_early(self, pace: &Pace) -> bool {
        (self.finished + self.failed) * 100 / self.nodes.max(1) < pace.safety_limit as usize
    }
}

/// Before the ceiling is applied.
pub(super) fn next_size((growth, pace): (Growth, Pace), state: &BatchState, progress: Progress) -> usize {
    let last = state.last_batch_size;
    let slows = state.last_batch_failed && progress.is_early(&pace);
    let size = match growth {
        Growth::Linear(delta) if last > 0 && slows => last.saturating_sub(delta as usize),
        Growth::Linear(delta) if last > 0 => last + delta as usize,
        Growth::Exponential(factor) if last > 0 && slows => last / (factor as usize).max(1),
        Growth::Exponential(factor) if last > 0 => last * factor as usize,
        _ => pace.initial_batch as usize,
    };
    size.max(1)
}

/// The state after a batch whose members have all left; `None` if none of them succeeded or failed.
pub(super) fn judge(batches: &Batches, pace: &Pace, progress: Progress) -> Option<BatchState> {
    let size = batches.succeeded + batches.failed;
    let has_failed = (batches.succeeded * 100).checked_div(size)? < pace.batch_threshold as usize;
    let in_a_row = if has_failed { batches.state.consecutive_failures + 1 } else { 0 };
    let is_too_many = has_failed && pace.failure_threshold.is_some_and(|most| in_a_row >= most);
    Some(BatchState {
        current_batch: batches.state.current_batch.max(1) + 1,
        consecutive_failures: in_a_row,
        completed_nodes: progress.finished,
        failed_nodes: progress.failed,
        last_batch_size: if batches.is_carried_over { size.min(pace.initial_batch as usize) } else { size },
        should_stop: batches.state.should_stop || is_too_many && progress.is_early(pace),
        last_batch_failed: has_failed,
    })
}
