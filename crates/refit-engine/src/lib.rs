//! Refit's decisions, with no I/O and no clock.
//!
//! An [`Engine`] is told of objects as they change, and answers with [`Task`]s. The operator carries
//! the tasks out against an API server; [`plan`] carries them out in memory.
//!
//! ```text
//! cluster/    what the watches have shown          stored/    the node's record, the ledger, the history
//! rollout/    a rollout, checked and ready         compat/    Skyhook's annotations, and takeover
//! need/       what a node still needs              manifest/  the pods and ConfigMaps that are written
//! turn/       one rollout on one node: its phases  upkeep/    finalizers, files, history, surges
//! node/       all rollouts on one node             report/    status, events, metrics; decides nothing
//! admission/  which nodes may start                rollback/  what nodes go back to, and when
//! fleet/      decides again whatever has changed
//! engine/     the fleet for an operator            plan/      the fleet on a virtual clock
//! ```

mod admission;
mod clock;
mod cluster;
mod compat;
mod digests;
mod engine;
mod fleet;
mod manifest;
mod need;
mod node;
pub mod plan;
mod report;
mod rollback;
mod rollout;
mod settings;
mod stored;
mod task;
mod timetable;
mod turn;
mod upkeep;
mod wait;

pub use cluster::{Object, Resource};
pub use engine::Engine;
pub use manifest::PodOrder;
#[doc(hidden)]
pub use node::cordon::CORDON_AFTER_KEYS;
pub use report::Gauges;
#[doc(hidden)]
pub use report::MOST_LISTED_NODES;
pub use rollback::RollbackPlan;
pub use rollout::{Rollout, compartments_of};
pub use settings::Settings;
pub use stored::{ConfigMaps, HISTORY_KEYS, History, HistoryEntry, history_name};
pub use stored::{LEDGER_KEY, LEDGER_NAME, Ledger, Retried, RetryScope};
pub use stored::{RecordedFinding, record_given_back, recorded_findings};
pub use stored::{is_later_format, is_readable_record, record_differs, recorded_failure, was_released};
/// The first name of [`Reply`].
pub use task::Reply as Outcome;
pub use task::{Action, Lane, Milestone, NodePatch, Notice, Reply, Span, Task, Verb, Write};
pub use timetable::Timetable;
pub use wait::{is_budgets_refusal, some_of};
