//! How large the next batch is, and whether the last one passed.

use refit_api::{BatchState, Growth, Pace};

use super::roster::Tally;
use crate::ledger::Batches;

fn is_early(tally: &Tally, pace: &Pace) -> bool {
    (tally.finished + tally.failed) * 100 / tally.nodes.max(1) < pace.safety_limit as usize
}

/// Before the ceiling is applied.
pub(super) fn next_size((growth, pace): (Growth, Pace), state: &BatchState, tally: &Tally) -> usize {
    let last = state.last_batch_size;
    let slow = state.last_batch_failed && is_early(tally, &pace);
    let size = match growth {
        Growth::Linear(delta) if last > 0 && slow => last.saturating_sub(delta as usize),
        Growth::Linear(delta) if last > 0 => last + delta as usize,
        Growth::Exponential(factor) if last > 0 && slow => last / (factor as usize).max(1),
        Growth::Exponential(factor) if last > 0 => last * factor as usize,
        _ => pace.initial_batch as usize,
    };
    size.max(1)
}

/// Gives the verdict on a batch whose members have all left.
pub(super) fn judge(batches: &mut Batches, pace: &Pace, tally: &Tally) {
    let size = batches.succeeded + batches.failed;
    let Some(success) = (batches.succeeded * 100).checked_div(size) else { return };
    let failed = success < pace.batch_threshold as usize;
    let in_a_row = if failed { batches.state.consecutive_failures + 1 } else { 0 };
    let stops = failed && pace.failure_threshold.is_some_and(|most| in_a_row >= most) && is_early(tally, pace);
    batches.state = BatchState {
        current_batch: batches.state.current_batch.max(1) + 1,
        consecutive_failures: in_a_row,
        completed_nodes: tally.finished,
        failed_nodes: tally.failed,
        last_batch_size: size,
        should_stop: batches.state.should_stop || stops,
        last_batch_failed: failed,
    };
}
