//! A Job of `batch/v1`: one of the upstream operator's, or one whose pods a plan evicts.

use refit_placement::{Condition, wire, wire_structs};

use super::rollout_label;

const DEFAULT_BACKOFF_LIMIT: usize = 6;
/// What a container exits with when it does not handle SIGTERM.
const TERMINATED: i32 = 143;

wire_structs! {
    pub(super) struct Wire { pub metadata: wire::Meta, spec: Spec, status: Status }
    struct Spec {
        suspend: bool,
        template: Template,
        backoff_limit: Option<usize>,
        backoff_limit_per_index: Option<usize>,
        pod_failure_policy: Policy,
    }
    struct Template { spec: Binding }
    struct Binding { node_name: String }
    struct Policy { rules: Vec<Rule> }
    struct Rule { action: String, on_pod_conditions: Vec<Condition>, on_exit_codes: Option<ExitCodes> }
    struct ExitCodes { operator: String, values: Vec<i32> }
    struct Status { conditions: Vec<Condition>, failed: usize }
}

#[derive(Debug, Clone)]
pub(crate) struct Job {
    /// The node that it runs on, if it is the upstream operator's and is unfinished.
    pub upstreams_node: Option<String>,
    /// The kind of a controller that may start it again, such as a JobSet.
    pub restarted_by: Option<String>,
    backoff_limit: Option<usize>,
    backoff_limit_per_index: Option<usize>,
    failed: usize,
    rules: Vec<Rule>,
}

/// What a rollout takes from a Job.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Losses {
    pub pods: usize,
    /// The most times that it loses the same index.
    pub of_one_index: usize,
    /// A deleted pod does not get the condition that an evicted one does.
    pub are_deleted: bool,
}

impl From<Wire> for Job {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        let has_ended = |c: &Condition| c.status == "True" && ["Complete", "Failed"].contains(&&*c.r#type);
        let is_upstreams =
            rollout_label(&metadata).is_some() && !spec.suspend && !status.conditions.iter().any(has_ended);
        let owner = metadata.owner_references.into_iter().find(|owner| owner.controller && owner.kind != "CronJob");
        Self {
            upstreams_node: is_upstreams.then_some(spec.template.spec.node_name),
            restarted_by: owner.map(|owner| owner.kind),
            backoff_limit: spec
                .backoff_limit
                .or(spec.backoff_limit_per_index.is_none().then_some(DEFAULT_BACKOFF_LIMIT)),
            backoff_limit_per_index: spec.backoff_limit_per_index,
            failed: status.failed,
            rules: spec.pod_failure_policy.rules,
        }
    }
}

impl Job {
    /// Why the Job controller gives it up after these losses, if it does.
    pub fn cause_of_failure(&self, losses: Losses) -> Option<String> {
        match self.rules.iter().find(|rule| rule.matches(losses)).map(|rule| rule.action.as_str()) {
            Some("Ignore") => return None,
            Some(action @ ("FailJob" | "FailIndex")) => return Some(format!("its podFailurePolicy says {action}")),
            _ => {}
        }
        if let Some(limit) = self.backoff_limit_per_index.filter(|limit| losses.of_one_index > *limit) {
            return Some(format!("its backoffLimitPerIndex is {limit}"));
        }
        let failed = self.failed + losses.pods;
        let limit = self.backoff_limit.filter(|limit| failed > *limit)?;
        Some(format!("{failed} of its pods count as failed, and its backoffLimit is {limit}"))
    }
}

impl Rule {
    fn matches(&self, losses: Losses) -> bool {
        let is_disruption = |c: &Condition| c.r#type == "DisruptionTarget" && ["", "True"].contains(&&*c.status);
        match &self.on_exit_codes {
            Some(codes) => codes.values.contains(&TERMINATED) == (codes.operator == "In"),
            None => !losses.are_deleted && self.on_pod_conditions.iter().any(is_disruption),
        }
    }
}
