//! What Refit tells people and tools: a node's status and conditions, a rollout's status, events and metrics.
//!
//! It reads what has been decided, and decides nothing.

mod gauges;
mod history;
mod node;
mod notices;
mod status;
mod survey;

pub use gauges::Gauges;
pub(crate) use history::note as note_history;
pub(crate) use node::{Shown, show as show_on_node, summarize as summarize_on_node};
pub(crate) use notices::of_batch as batch_notices;
pub use status::MOST_LISTED_NODES;
pub(crate) use status::unserved::writes as unserved_writes;
pub(crate) use status::{Urgency, write as status_write};
pub(crate) use survey::Survey;
