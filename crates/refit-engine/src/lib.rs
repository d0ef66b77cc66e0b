//! Refit's decisions, with no I/O and no clock.
//!
//! An [`Engine`] is told of objects as they change, and answers with [`Task`]s. `node` decides for
//! one node, and `fleet` decides which nodes may start. The operator carries the tasks out against
//! an API server; [`plan`] carries them out in memory.

mod action;
mod clock;
mod compartment;
mod digests;
mod engine;
mod fleet;
mod ledger;
mod manifest;
mod memory;
mod node;
mod object;
mod ownership;
mod package_pod;
pub mod plan;
mod record;
mod rollout;
mod settings;
mod view;
mod wait;

pub use action::{Action, Lane, Milestone, NodePatch, Notice, Outcome, Span, Task, Verb, Write};
pub use compartment::compartments_of;
pub use engine::Engine;
pub use fleet::{Gauges, HISTORY_KEYS, history_name};
pub use ledger::{LEDGER_KEY, LEDGER_NAME, Ledger};
pub use manifest::PodOrder;
pub use memory::is_budgets_refusal;
pub use object::{Object, Resource};
pub use record::{is_readable_record, record_differs, recorded_failure};
pub use rollout::Rollout;
pub use settings::Settings;
pub use wait::some_of;
