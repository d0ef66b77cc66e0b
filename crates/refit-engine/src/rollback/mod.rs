//! Rollback: a revision is marked in the rollout's history, and earlier packages are served in its place.
//!
//! `plan` finds those packages, and `trigger` says when `onFailure: Rollback` acts. From there on it is a run like
//! any other, but that the nodes which the revision has touched pass the gates.

mod plan;
pub(crate) mod trigger;

use std::collections::BTreeMap;

use refit_api::{Host, Package, Uninstall};

pub use self::plan::RollbackPlan;
use crate::stored::{ConfigMaps, Content, History, Mark, Packages, Record};
use crate::wait::some_of;

/// A mark that concerns the spec as it is now.
#[derive(Debug)]
pub(crate) struct Rollback {
    pub mark: Mark,
    /// The spec names the revision that was rolled back. Otherwise `refit rollback` has restored it.
    pub is_held: bool,
}

impl Mark {
    /// Whether the node has packages that came after those of the rollback, and before the revision that failed.
    pub fn leaves_alone(&self, record: &Record) -> bool {
        let has_newer = || self.newer.iter().any(|set| Content::of_record(record).satisfies(set));
        !record.is_touched_by(&self.work) && !record.is_unverified() && has_newer()
    }

    /// What is true once it has finished.
    pub fn result(&self) -> String {
        match some_of(&self.not_undone, 5).as_str() {
            "" => "the nodes are back".into(),
            packages if self.changes.is_empty() => {
                format!("nothing could be undone, and touched nodes keep {packages}")
            }
            packages => format!("the nodes are back, but keep {packages}"),
        }
    }

    /// What goes back, what cannot, and why.
    pub fn summary(&self) -> String {
        let not_undone = some_of(&self.not_undone, 5);
        let parts = [
            (!self.changes.is_empty()).then(|| self.changes.clone()),
            (!not_undone.is_empty())
                .then(|| format!("cannot undo {not_undone}, for lack of uninstall.enabled or undo")),
            Some(format!("because of {}", self.why)),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
    }
}

/// What is served in place of `current`, which the mark names.
pub(crate) fn served_packages(
    history: &History,
    mark: &Mark,
    rollout: &str,
    current: &Packages,
    maps: ConfigMaps,
) -> Option<Packages> {
    let earlier = if mark.to.is_empty() { Packages::new() } else { history.packages(rollout, &mark.to, maps)? };
    Some(with_uninstalls(earlier, current))
}

/// Adds the uninstall of each package that only `current` has, and that has one.
///
/// A mere script with no `undo` has none. To call that uninstalled would put a broken node into service.
fn with_uninstalls(mut earlier: Packages, current: &Packages) -> Packages {
    let can_be_undone =
        |package: &Package| package.can_uninstall() || package.host.as_ref().is_some_and(Host::is_reversible);
    let is_added = |(name, package): &(&String, &Package)| !earlier.contains_key(*name) && can_be_undone(package);
    let added: BTreeMap<_, _> = current.iter().filter(is_added).collect();
    for (name, package) in &added {
        let mut package = Package { uninstall: Some(Uninstall { enabled: true, apply: true }), ..(*package).clone() };
        // Dependants are uninstalled first.
        package.depends_on.retain(|parent, _| added.contains_key(parent));
        earlier.insert((*name).clone(), package);
    }
    earlier
}
