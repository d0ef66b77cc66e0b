//! All that is as it is because Skyhook and NodeWright have it so: their annotations, and taking over from them.

mod adopt;
mod annotations;
mod leftovers;
mod takeover;

pub(crate) use adopt::{adopt, upstream_results};
pub(crate) use annotations::{ignore_label, rename_keys, suffix, unprefixed};
pub(crate) use leftovers::{Origin, state_with_records};
pub(crate) use takeover::{inherit, upstream_status};
