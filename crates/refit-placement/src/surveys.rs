//! What every node says to a [`NodeFit`], kept for the pods that are hard to place.
//!
//! In a full cluster each such pod would cost a pass over all nodes. A survey makes that pass once, and later asks
//! only the nodes that have changed.

use std::collections::BTreeSet;

use foldhash::HashMap;
use parking_lot::{MappedMutexGuard, MutexGuard};

use crate::cluster::Slot;
use crate::node_fit::NodeFit;
use crate::sharing::Memo;
use crate::{Refusal, Refusals};

const MOST_SURVEYS: usize = 512;
/// After this many changes, all surveys are dropped.
const MOST_CHANGES: usize = 1 << 18;

#[derive(Debug, Clone, Default)]
pub(crate) struct Surveys {
    by_fit: Memo<HashMap<u64, Survey>>,
    /// The slots that have changed, in order.
    changes: Vec<u32>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Survey {
    /// The slots whose nodes pass.
    pub passing: BTreeSet<u32>,
    /// Each answer that some node has given, with the number of nodes that give it now.
    answers: Vec<(Vec<Refusal>, usize)>,
    /// For each slot that has a node, the place of its answer.
    answer_of: Vec<Option<u16>>,
    /// How many of the changes it has taken in.
    seen: usize,
}

impl Surveys {
    pub fn note_change(&mut self, slot: usize) {
        if self.changes.len() >= MOST_CHANGES {
            *self = Self::default();
        }
        if !self.by_fit.get_mut().is_empty() {
            self.changes.push(slot as u32);
        }
    }

    pub fn has(&self, fit: NodeFit) -> bool {
        let by_fit = self.by_fit.lock();
        !by_fit.is_empty() && by_fit.contains_key(&fit.id())
    }

    pub fn current(&self, fit: NodeFit, slots: &[Slot]) -> MappedMutexGuard<'_, Survey> {
        let mut by_fit = self.by_fit.lock();
        if by_fit.len() > MOST_SURVEYS {
            by_fit.clear();
        }
        let mut survey = MutexGuard::map(by_fit, |by_fit| by_fit.entry(fit.id()).or_default());
        let mut stale = self.changes[survey.seen..].to_vec();
        stale.dedup();
        stale.extend(survey.answer_of.len() as u32..slots.len() as u32);
        stale.sort_unstable();
        stale.dedup();
        survey.answer_of.resize(slots.len(), None);
        for index in stale {
            survey.ask(fit, index, &slots[index as usize]);
        }
        survey.seen = self.changes.len();
        survey
    }
}

impl Survey {
    /// All nodes, and the refusals of those that do not pass.
    pub fn refusals(&self) -> Refusals {
        let mut total = Refusals::default();
        for (refusals, nodes) in self.answers.iter().filter(|(_, nodes)| *nodes > 0) {
            total.nodes += nodes;
            for refusal in refusals {
                *total.counts.entry(refusal.clone()).or_default() += nodes;
            }
        }
        total
    }

    fn ask(&mut self, fit: NodeFit, index: u32, slot: &Slot) {
        if let Some(old) = self.answer_of[index as usize].take() {
            self.answers[usize::from(old)].1 -= 1;
        }
        let refusals = slot.node.as_ref().map(|node| fit.refusals(slot, node));
        match refusals.as_deref() {
            Some([]) => self.passing.insert(index),
            _ => self.passing.remove(&index),
        };
        let Some(refusals) = refusals else { return };
        let place = self.answers.iter().position(|(known, _)| *known == refusals).unwrap_or_else(|| {
            self.answers.push((refusals, 0));
            self.answers.len() - 1
        });
        self.answers[place].1 += 1;
        self.answer_of[index as usize] = Some(place as u16);
    }
}
