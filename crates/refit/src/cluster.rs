//! Rollouts and nodes as the commands read and change them.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, stream};
use refit_api::{Flavor, Kind, NodeKey, NodeState, OneOff, PolicySpec, Progress, Reason, Spec, Status};
use refit_engine::{Resource, some_of};
use refit_operator::{Api, is_leaderless};
use refit_placement::{Node, wire};
use serde_json::{Value, json};

use crate::annotations::annotation;
use crate::cli::{Confirm, Global, Targets};
use crate::output::{ask, counted, is_yes, say};
use crate::patterns::Patterns;
use crate::waiting::REFRESH;

const IN_FLIGHT: u16 = 16;
const ATTEMPTS: usize = 20;

pub struct Cluster<'a> {
    pub api: Api,
    /// The API server's host name.
    pub server: String,
    pub global: &'a Global,
}

pub struct Rollout {
    pub flavor: Flavor,
    pub meta: wire::Meta,
    pub spec: Spec,
    pub status: Status,
}

impl Rollout {
    fn read(flavor: Flavor, object: &Value) -> Self {
        fn part<T: serde::de::DeserializeOwned + Default>(value: &Value) -> T {
            T::deserialize(value).unwrap_or_default()
        }
        Self { flavor, meta: part(&object["metadata"]), spec: part(&object["spec"]), status: part(&object["status"]) }
    }

    pub fn path(&self) -> String {
        Api::path(Resource::Custom(Kind::Rollout(self.flavor)), &self.meta.name)
    }

    pub fn package(&self, name: &str) -> Result<&refit_api::Package> {
        self.spec
            .packages
            .get(name)
            .with_context(|| format!("package {name:?} not found in {} {:?}", self.flavor.kind(), self.meta.name))
    }

    /// Whether the status is about the spec as it is now.
    pub fn is_observed(&self) -> bool {
        Some(self.status.observed_generation) >= self.meta.generation
    }

    /// Whether a node fails, or the whole rollout is stopped or invalid.
    pub fn has_failed(&self) -> bool {
        let is_fatal = |reason: &str| [Reason::InvalidSpec, Reason::RolloutStopped].map(<&str>::from).contains(&reason);
        self.status.status == Some(Progress::Erroring)
            || self.status.waits.iter().any(|wait| is_fatal(wait.reason.into()))
            || self.status.condition("Ready").is_some_and(|ready| is_fatal(&ready.reason))
    }
}

impl<'a> Cluster<'a> {
    pub async fn connect(global: &'a Global) -> Result<Self> {
        let config = global.connection.config()?;
        let server = config.cluster_url.host().unwrap_or_default().to_owned();
        let api = Api::new(config, IN_FLIGHT)?;
        if global.persona.0 == Some(Flavor::NodeWright) {
            let served = api.get(&format!("/apis/{}", Flavor::NodeWright.api_version())).await?.is_some();
            ensure!(served, "the cluster does not serve {}; use kubectl skyhook", Flavor::NodeWright.group());
        }
        Ok(Self { api, server, global })
    }

    /// The object that the operator serves under this name.
    pub async fn find(&self, name: &str) -> Result<Option<Rollout>> {
        ensure!(!name.is_empty() && !name.contains('/'), "{name:?} is not the name of a rollout");
        for flavor in Flavor::ALL.into_iter().rev() {
            if let Some(object) = self.get_rollouts(flavor, name).await? {
                return Ok(Some(Rollout::read(flavor, &object)));
            }
        }
        Ok(None)
    }

    pub async fn rollout(&self, name: &str) -> Result<Rollout> {
        match self.find(name).await? {
            Some(rollout) => Ok(rollout),
            None => bail!("Skyhook or NodeWright {name:?} not found{}", self.what_there_is().await),
        }
    }

    /// The end of a message that says that a rollout is missing.
    pub async fn what_there_is(&self) -> String {
        match self.served_rollouts().await {
            Ok(None) => "; the CRDs are not installed: see refit install --help".into(),
            Ok(Some(all)) if !all.is_empty() => {
                format!("; the cluster has {}", some_of(all.iter().map(|r| &r.meta.name), 10))
            }
            _ => String::new(),
        }
    }

    /// In the order in which they run.
    pub async fn rollouts(&self) -> Result<Vec<Rollout>> {
        Ok(self.served_rollouts().await?.unwrap_or_default())
    }

    /// `None` if the cluster has neither kind.
    async fn served_rollouts(&self) -> Result<Option<Vec<Rollout>>> {
        let mut by_name = None;
        for flavor in Flavor::ALL {
            let Some(list) = self.get_rollouts(flavor, "").await? else { continue };
            let read = list["items"].as_array().into_iter().flatten().map(|object| Rollout::read(flavor, object));
            by_name.get_or_insert_with(BTreeMap::new).extend(read.map(|rollout| (rollout.meta.name.clone(), rollout)));
        }
        let mut rollouts = by_name.map(|by_name| Vec::from_iter(by_name.into_values()));
        let precedence = |rollout: &Rollout| (OneOff::of(&rollout.meta.labels).is_none(), rollout.spec.priority);
        rollouts.iter_mut().for_each(|rollouts| rollouts.sort_by_key(precedence));
        Ok(rollouts)
    }

    /// One rollout; or without a name, their list.
    async fn get_rollouts(&self, flavor: Flavor, name: &str) -> Result<Option<Value>> {
        match self.api.get(&Api::path(Resource::Custom(Kind::Rollout(flavor)), name)).await {
            // A user of Skyhook may have no rights in the newer group.
            Err(error) if error.code() == 403 && flavor == Flavor::NodeWright => Ok(None),
            result => Ok(result?),
        }
    }

    /// The newer kind, if the user can have it.
    pub async fn flavor_to_create(&self) -> Result<Flavor> {
        for flavor in Flavor::ALL.into_iter().rev() {
            if self.get_rollouts(flavor, "").await?.is_some() {
                return Ok(flavor);
            }
        }
        bail!("the CRDs are not installed: see refit install --help")
    }

    /// Deletes it, and gives the operator a while to clean up after it.
    pub async fn remove(&self, rollout: &Rollout) -> Result<()> {
        const POLLS: usize = 60;
        match self.api.send(http::Method::DELETE, &rollout.path(), None).await {
            Err(error) if error.code() != 404 => bail!("cannot delete {}: {error}", rollout.meta.name),
            _ => {}
        }
        for _ in 0..POLLS {
            if self.api.get(&rollout.path()).await?.is_none() {
                break;
            }
            tokio::time::sleep(REFRESH).await;
        }
        Ok(())
    }

    /// What is amiss with the operator, where that leaves the rollout's status behind the times.
    pub async fn operator_trouble(&self, rollout: &Rollout) -> Option<&'static str> {
        if rollout.is_observed() && rollout.status.status == Some(Progress::Complete) {
            None
        } else if is_leaderless(&self.api, &self.namespace(rollout)).await {
            Some("the operator seems to be down: no replica renews its lease")
        } else {
            (!rollout.is_observed()).then_some("the operator has not yet seen this spec; is it running?")
        }
    }

    /// The rollout's policy, if it has one with compartments and the user may read it.
    pub async fn compartmented_policy(&self, rollout: &Rollout) -> Option<PolicySpec> {
        let name = rollout.spec.policy_name()?;
        for flavor in Flavor::ALL.into_iter().rev() {
            if let Ok(Some(mut object)) = self.api.get(&Api::path(Resource::Custom(Kind::Policy(flavor)), name)).await {
                let policy: PolicySpec = serde_json::from_value(object["spec"].take()).ok()?;
                return Some(policy).filter(|policy| !policy.compartments.is_empty());
            }
        }
        None
    }

    pub fn namespace(&self, rollout: &Rollout) -> String {
        let reported = Some(&rollout.status.operator_namespace).filter(|namespace| !namespace.is_empty());
        self.global.namespace.as_ref().or(reported).map_or(rollout.flavor.singular().into(), String::clone)
    }

    /// In name order.
    pub async fn nodes(&self, patterns: &Patterns, selector: Option<&str>) -> Result<Vec<Node>> {
        let mut nodes = Vec::new();
        let keep = |json: &str| serde_json::from_str::<wire::Node>(json).map(|node| nodes.push(Node::from(node)));
        self.api.list(&Api::path(Resource::Node, ""), &[("labelSelector", selector.unwrap_or_default())], keep).await?;
        nodes.retain(|node| patterns.matches(&node.name));
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(nodes)
    }

    /// Each pattern must match some node, so that a slip in one name is not passed over.
    pub async fn targets(&self, targets: &Targets) -> Result<Vec<Node>> {
        let nodes = self.nodes(&Patterns::new(&targets.nodes)?, targets.selector.as_deref()).await?;
        for text in &targets.nodes {
            let pattern = Patterns::new(std::slice::from_ref(text))?;
            ensure!(nodes.iter().any(|node| pattern.matches(&node.name)), "no node matches {text:?}");
        }
        ensure!(!nodes.is_empty(), "no node matches the selector");
        Ok(nodes)
    }

    pub async fn all_nodes(&self) -> Result<Vec<Node>> {
        self.nodes(&Patterns::new(&[])?, None).await
    }

    pub async fn node(&self, name: &str) -> Result<Node> {
        let node = self.api.get(&Api::path(Resource::Node, name)).await?.filter(|_| !name.is_empty());
        Ok(serde_json::from_value::<wire::Node>(node.with_context(|| format!("node {name:?} not found"))?)?.into())
    }

    /// `None` also for state that does not parse, with a warning under `-v`.
    pub fn state(&self, node: &Node, rollout: &str) -> Option<NodeState> {
        let parsed = NodeState::parse(annotation(node, NodeKey::NodeState, rollout)?.1);
        if let (Err(error), true) = (&parsed, self.global.verbose) {
            eprintln!("warning: skipping node {}: its state for {rollout} does not parse: {error}", node.name);
        }
        parsed.ok()
    }

    /// The name under which the API server knows the user; empty if it does not tell.
    pub async fn user(&self) -> String {
        let path = Api::path_of(["authentication.k8s.io", "v1", "selfsubjectreviews"], "");
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
        let answer = self.api.create(&path, &review).await.unwrap_or_default();
        answer["status"]["userInfo"]["username"].as_str().unwrap_or_default().into()
    }

    /// Where to send a write of a rollout, so that its history can tell the user by the field manager.
    pub async fn signed(&self, path: &str) -> String {
        const LONGEST_USER: usize = 120;
        let user = self.user().await;
        let manager = match &user[..user.floor_char_boundary(LONGEST_USER)] {
            "" => "refit".into(),
            user => format!("refit ({user})"),
        };
        Api::query(path, &[("fieldManager", &manager)])
    }

    /// Ends a command that has done nothing of what was asked. Under upstream's names that is no error.
    pub fn did_nothing(&self, why: &str) -> Result<()> {
        ensure!(self.global.persona.0.is_some(), "{why}");
        say!("{why}");
        Ok(())
    }

    /// Whether to go on with a change that has been shown.
    pub fn approves(&self, confirm: Confirm) -> Result<bool> {
        if self.global.dry_run {
            say!("[dry-run] No changes applied");
            return Ok(false);
        }
        if confirm.confirm {
            return Ok(true);
        }
        let agreed = is_yes(ask("Continue?")?)?;
        if !agreed {
            say!("Aborted");
        }
        Ok(agreed)
    }

    /// Applies each node's merge patch conditionally, working it out again if the node has changed.
    pub async fn change_nodes(
        &self,
        nodes: Vec<Node>,
        done: &str,
        patch: impl Fn(&Node) -> Option<Value>,
    ) -> Result<()> {
        let change = async |mut node: Node| {
            for _ in 0..ATTEMPTS {
                let Some(mut patch) = patch(&node) else { return Ok(()) };
                patch["metadata"]["resourceVersion"] = json!(node.version.to_string());
                match self.api.merge(&Api::path(Resource::Node, &node.name), &patch).await {
                    Err(error) if error.code() == 409 => node = self.node(&node.name).await?,
                    result => return result.map(drop).context(node.name),
                }
            }
            bail!("{}: it keeps changing", node.name)
        };
        let results: Vec<_> = stream::iter(nodes).map(&change).buffered(IN_FLIGHT.into()).collect().await;
        let failures: Vec<_> = results.iter().filter_map(|result| result.as_ref().err()).collect();
        say!("Successfully {done} {} node(s)", results.len() - failures.len());
        failures.iter().for_each(|failure| say!("  - {failure:#}"));
        ensure!(failures.is_empty(), "{} could not be changed", counted(failures.len(), "node"));
        Ok(())
    }
}
