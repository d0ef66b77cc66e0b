//! How large the next batch is, and whether the last one passed.

use refit_api::{BatchState, Growth, Pace};

use super::Pool;
use crate::stored::{Account, Batches, Cause, Outcome};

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
fn judge(batches: &Batches, pace: &Pace, progress: Progress) -> Option<BatchState> {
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

/// Judges each batch that is over.
pub(super) fn judge_all(account: &mut Account, pool: &Pool) {
    let rollout = &pool.rollout;
    if rollout.fault.is_some() {
        return;
    }
    for (index, compartment) in rollout.compartments.iter().enumerate() {
        if is_open(account, pool, index) {
            continue;
        }
        let progress = pool.progress(index, account);
        let Some(batches) = account.run.batches.get_mut(&compartment.name) else { continue };
        let pace = compartment.strategy.map(|(_, pace)| pace).filter(|_| !pool.signals().are_all_finished);
        if let Some(state) = pace.and_then(|pace| judge(batches, &pace, progress)) {
            batches.state = state;
        }
        (batches.succeeded, batches.failed, batches.is_carried_over) = (0, 0, false);
    }
    // If every node has stepped back, nothing has been tried, and the next batch is the first again.
    let run = &account.run;
    let has_tried = [Outcome::Succeeded, Outcome::Failed, Outcome::Lost].iter().any(|outcome| run.count(*outcome) > 0);
    let is_idle = account.active_slots().next().is_none() && account.lost.is_empty() && run.probation.is_empty();
    let knows_all_turns = account.inherited.is_none() && run.cause != Some(Cause::Recovery);
    if is_idle && !has_tried && run.count(Outcome::Withdrawn) > 0 && knows_all_turns {
        account.run.batches.values_mut().for_each(|batches| batches.started = 0);
    }
}

/// Whether a member of the compartment's batch has yet to have an outcome.
pub(super) fn is_open(account: &Account, pool: &Pool, compartment: usize) -> bool {
    let name = &pool.rollout.compartments[compartment].name;
    let mut inherited = account.inherited.iter().flat_map(|inherited| inherited.batch.keys());
    account.all_slots().any(|(_, slot)| slot.is_in_batch_of(name))
        || inherited.any(|node| pool.members.get(node).is_some_and(|member| member.group.compartment == compartment))
}
