//! The spec of a Skyhook or NodeWright. Field comments become the CRD's and the manual's descriptions.

use std::borrow::Cow;
use std::collections::BTreeMap;

use refit_placement::{Fault, IntOrString, LabelSelector, NodeAffinity, Toleration};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::fields::{parse_spec, spec_structs, yes};
use super::{DrainConfig, Duration, Flavor, Gates, Limit, Schedule, Verify, validate};
use crate::{Host, Interrupt, agent, digest, sysctl_path};

/// The version of a `host` package that gives none.
pub const UNVERSIONED: &str = "0.0.0";

fn unversioned() -> String {
    UNVERSIONED.into()
}

fn default_priority() -> i64 {
    200
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Sequencing {
    #[default]
    Node,
    All,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnFailure {
    #[default]
    Hold,
    Rollback,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum NotificationFormat {
    #[default]
    Json,
    Slack,
}

spec_structs! {
    /// Packages to put on a set of nodes, and how to roll them out.
    pub struct Spec {
        /// The nodes to change; empty selects all.
        pub node_selectors: Option<LabelSelector>,
        /// Node affinity, ANDed with `nodeSelectors`.
        pub node_affinity: Option<NodeAffinity>,
        /// Taints that do not keep this rollout off a node.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schemars(length(max = 256))]
        pub additional_tolerations: Vec<Toleration>,
        /// Pods that are never evicted: their node waits until they end. Empty selects none.
        pub pod_non_interrupt_labels: Option<LabelSelector>,
        /// The packages, by name: 2 to 43 lower-case letters, digits and dashes, with a letter at each end.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        #[schemars(extend("maxProperties" = 100))]
        pub packages: BTreeMap<String, Package>,
        /// Run one package at a time on each node.
        #[serde(default)]
        pub serial: bool,
        /// On a node, rollouts run in order of priority, lowest first, and then of name.
        #[serde(default = "default_priority")]
        #[schemars(range(min = 1))]
        pub priority: i64,
        /// Later rollouts wait for this one on each `node`, or until `all` its nodes are finished.
        #[serde(default)]
        pub sequencing: Sequencing,
        /// The size of a batch.
        pub interruption_budget: Option<InterruptionBudget>,
        /// The name of a DeploymentPolicy that sizes the batches instead.
        pub deployment_policy: Option<String>,
        /// Overrides of that policy.
        pub deployment_policy_options: Option<PolicyOptions>,
        /// A limit on selected nodes that are unavailable for any cause.
        pub update_config: Option<UpdateConfig>,
        /// How nodes are drained.
        pub drain_config: Option<DrainConfig>,
        /// Pull the packages' images before a node is cordoned.
        pub pre_pull: Option<bool>,
        /// What a changed node must show before it is uncordoned.
        pub verify: Option<Verify>,
        /// A node that is not back from a reboot by then has failed. Default 30m.
        pub reboot_timeout: Option<Duration>,
        /// When nodes may start.
        pub schedule: Option<Schedule>,
        /// What must hold before more nodes start.
        pub gates: Option<Gates>,
        /// With `Rollback`, a failed rollout puts back what its nodes had. Default `Hold`.
        pub on_failure: Option<OnFailure>,
        /// Run the packages' checks again on finished nodes.
        pub drift: Option<Drift>,
        /// Where to report the start, holds, failures and completion.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub notifications: Vec<Notification>,
        /// A node keeps the runtime-required taint until it is finished.
        #[serde(default)]
        pub runtime_required: bool,
        /// With `runtimeRequired`: put that taint on nodes that no rollout has seen.
        #[serde(default)]
        pub auto_taint_new_nodes: bool,
        /// With `runtimeRequired`: cordon the node as the taint goes.
        #[serde(default)]
        pub runtime_required_cordon_after: bool,
    }

    pub struct Package {
        /// If given, the same as the package's key.
        #[schemars(length(max = 43))]
        pub name: Option<String>,
        /// A version such as `1.2.3`; also the image's tag. A `host` package needs none.
        #[serde(default = "unversioned")]
        #[schemars(length(max = 60))]
        pub version: String,
        /// The image's repository. Give this or `host`.
        #[serde(default, skip_serializing_if = "String::is_empty")]
        #[schemars(length(min = 1, max = 512))]
        pub image: String,
        /// Files, settings and scripts, which need no image. Any edit applies the package again.
        pub host: Option<Host>,
        /// Run the checks first. A node that passes them gets no step, drain or interrupt.
        pub skip_if_checks_pass: Option<bool>,
        /// Pull this digest instead of the tag.
        #[serde(rename = "containerSHA")]
        pub container_sha: Option<String>,
        /// An agent image for this package alone.
        pub agent_image_override: Option<String>,
        /// What follows an install, an upgrade or an uninstall. The node is drained first.
        pub interrupt: Option<Interrupt>,
        /// What follows a change of the `configMap` keys that match a name or a glob.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        #[schemars(extend("maxProperties" = 256))]
        pub config_interrupts: BTreeMap<String, Interrupt>,
        /// Files for the package, by name.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        #[schemars(extend("maxProperties" = 1024))]
        pub config_map: BTreeMap<String, String>,
        /// Packages of this rollout that finish first, with their versions; `""` will do for a `host` package.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        #[schemars(extend("maxProperties" = 100))]
        pub depends_on: BTreeMap<String, String>,
        /// Variables for the steps, as in a container.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub env: Vec<EnvVar>,
        /// Requests and limits of the package's containers: all four or none.
        pub resources: Option<PackageResources>,
        /// The termination grace period of the package's pods.
        pub graceful_shutdown: Option<Duration>,
        /// The time allowed for one attempt at a stage; 0 means no limit.
        pub stage_timeout: Option<Duration>,
        /// Whether and when the package is removed.
        pub uninstall: Option<Uninstall>,
    }

    pub struct Drift {
        /// How often each node is checked; at least 1s. The nodes' checks are spread over this time.
        pub check_every: Duration,
        /// Apply a package that differs again, with its interrupt, within the limits, schedule and gates.
        pub repair: Option<bool>,
    }

    pub struct Uninstall {
        /// The package can be uninstalled, and is when the rollout is deleted.
        #[serde(default)]
        pub enabled: bool,
        /// Uninstall it now.
        #[serde(default)]
        pub apply: bool,
    }

    pub struct PackageResources {
        pub cpu_request: Option<IntOrString>,
        pub cpu_limit: Option<IntOrString>,
        pub memory_request: Option<IntOrString>,
        pub memory_limit: Option<IntOrString>,
    }

    pub struct EnvVar {
        #[schemars(length(min = 1))]
        pub name: String,
        pub value: Option<String>,
        /// As in a container; names are looked up in the operator's namespace.
        #[schemars(with = "Option<BTreeMap<String, String>>")]
        pub value_from: Option<serde_json::Value>,
    }

    pub struct InterruptionBudget {
        /// A share of the selected nodes, rounded down, at least one.
        #[schemars(range(min = 0, max = 100))]
        pub percent: Option<u32>,
        /// A number of nodes, at least one.
        pub count: Option<u32>,
    }

    pub struct PolicyOptions {
        /// Start from the first batch size again after completion and on a new version.
        #[serde(default = "yes")]
        pub reset_batch_state_on_completion: bool,
    }

    pub struct UpdateConfig {
        /// The most nodes that may be unavailable.
        #[schemars(range(min = 1))]
        pub max_unavailable_value: Option<u32>,
        /// Read `maxUnavailableValue` as a percentage, rounded down, at least one node.
        pub use_percentage: Option<bool>,
        /// The same limit in Kubernetes' spelling: `2` or `"25%"`.
        pub max_unavailable: Option<IntOrString>,
        /// A node label; nodes of only one of its values are out at a time.
        pub failure_domain: Option<String>,
        /// A node label, such as that of a rack. Nodes with one value start together, if the limit has room for them all.
        pub keep_together: Option<String>,
        /// No other node starts until the selected control-plane nodes are finished.
        pub control_plane_first: Option<bool>,
        /// Complete without the nodes that are not Ready, ignored or cordoned, and take them when they return.
        pub skip_unavailable: Option<bool>,
    }

    pub struct Notification {
        /// The URL to post to.
        pub secret_ref: SecretKey,
        /// The shape of the message.
        #[serde(default)]
        pub format: NotificationFormat,
    }

    pub struct SecretKey {
        /// A Secret in the operator's namespace.
        #[schemars(pattern(r"^[a-z0-9][-.a-z0-9]*$"))]
        pub name: String,
        /// A key of that Secret.
        pub key: String,
    }
}

impl Spec {
    pub fn selects(&self, node: &refit_placement::Node) -> bool {
        self.node_selectors.as_ref().is_none_or(|selector| selector.matches(&node.labels))
            && self.node_affinity.as_ref().is_none_or(|affinity| affinity.admits(&node.name, &node.labels))
    }

    /// A fingerprint of the packages, which approvals and rollbacks are bound to.
    pub fn revision(&self) -> String {
        super::revision::of(&self.packages)
    }

    /// The files and settings that its packages own, as the field that names each and its path on the host.
    pub fn claims(&self) -> Vec<(String, String)> {
        let mut claims = Vec::new();
        for (name, package) in self.packages.iter().filter(|(_, package)| !package.is_marked_for_uninstall()) {
            let Some(host) = &package.host else { continue };
            for (i, file) in host.files.iter().enumerate() {
                claims.push((format!("spec.packages.{name}.host.files[{i}].path"), file.path.clone()));
            }
            for setting in host.sysctl.keys() {
                claims.push((format!("spec.packages.{name}.host.sysctl.{setting}"), sysctl_path(setting)));
            }
        }
        claims
    }

    /// Reads the `spec` of a stored object. Its code is large, and so is compiled only here.
    #[doc(hidden)]
    pub fn parse(spec: &Value) -> Result<Self, Fault> {
        parse_spec(spec)
    }

    pub fn policy_name(&self) -> Option<&str> {
        self.deployment_policy.as_deref().filter(|name| !name.is_empty())
    }

    pub fn budget(&self) -> Option<Limit> {
        self.interruption_budget.as_ref().and_then(|budget| Limit::new(budget.count, budget.percent))
    }

    /// Everything wrong with the spec, by its path in the object.
    pub fn faults(&self, flavor: Flavor) -> Vec<Fault> {
        validate::spec_faults(self, flavor)
    }

    /// What is allowed, but probably not intended.
    pub fn warnings(&self) -> Vec<Fault> {
        validate::spec_warnings(self)
    }
}

impl Package {
    /// What its ConfigMap holds. A change of these gives finished nodes new steps.
    pub fn files(&self) -> Cow<'_, BTreeMap<String, String>> {
        let Some(host) = &self.host else { return Cow::Borrowed(&self.config_map) };
        let mut files = BTreeMap::from([(agent::HOST_FILE.into(), serde_json::json!(host).to_string())]);
        if !self.env.is_empty() {
            files.insert(".refit-env".into(), digest(&serde_json::json!(self.env).to_string()));
        }
        Cow::Owned(files)
    }

    pub fn can_uninstall(&self) -> bool {
        self.uninstall.as_ref().is_some_and(|uninstall| uninstall.enabled)
    }

    pub fn is_marked_for_uninstall(&self) -> bool {
        self.uninstall.as_ref().is_some_and(|uninstall| uninstall.apply)
    }

    /// The interrupts that a change of the `configMap` key calls for.
    pub fn interrupts_for<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a Interrupt> {
        self.config_interrupts.iter().filter(|(pattern, _)| glob_matches(pattern, key)).map(|(_, interrupt)| interrupt)
    }
}

/// Keys hold none of the special characters, so an escape can only stand before a plain one.
pub(super) fn glob_matches(pattern: &str, key: &str) -> bool {
    let plain = pattern.replace("\\*", "/").replace("\\?", "/").replace("\\[", "/").replace('\\', "");
    let mut plain = plain.replace("[^", "[!");
    while plain.contains("**") {
        plain = plain.replace("**", "*");
    }
    glob::Pattern::new(&plain).is_ok_and(|pattern| pattern.matches(key))
}
