//! Rollouts and nodes as the commands read and change them.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, stream};
use refit_api::{Duration, Flavor, Kind, NodeKey, NodeState, OneOff, PolicySpec, Progress};
use refit_engine::{Resource, some_of};
use refit_operator::{Api, is_leaderless};
use refit_placement::{Node, wire};
use serde_json::{Value, json};

use crate::annotations::annotation;
use crate::cli::{Global, Targets};
use crate::output::{counted, say};
use crate::patterns::Patterns;
use crate::rollout::Rollout;
use crate::waiting::{REFRESH, wait};

const IN_FLIGHT: u16 = 16;
const ATTEMPTS: usize = 20;

pub struct Cluster<'a> {
    pub api: Api,
    /// The API server's host name.
    pub server: String,
    pub global: &'a Global,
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

    pub async fn delete(&self, rollout: &Rollout) -> Result<()> {
        match self.api.send(http::Method::DELETE, &rollout.path(), None).await {
            Err(error) if error.code() != 404 => bail!("cannot delete {}: {error}", rollout.meta.name),
            _ => Ok(()),
        }
    }

    /// Whether the server says that there is no such object. A user who may not read it cannot tell.
    pub async fn lacks(&self, flavor: Flavor, name: &str) -> bool {
        matches!(self.api.get(&Api::path(Resource::Custom(Kind::Rollout(flavor)), name)).await, Ok(None))
    }

    /// Gives the operator a while to clean up after a rollout that is deleted.
    pub async fn wait_until_gone(&self, rollout: &Rollout) {
        const PATIENCE: Duration = Duration::from_secs(30);
        let gone = async {
            while !self.lacks(rollout.flavor, &rollout.meta.name).await {
                tokio::time::sleep(REFRESH).await;
            }
        };
        wait(Some(PATIENCE), gone).await;
    }

    /// What is amiss with the operator, where that leaves the rollout's status behind the times.
    pub async fn operator_trouble(&self, rollout: &Rollout) -> Option<&'static str> {
        if rollout.is_observed() && rollout.status.status == Some(Progress::Complete) {
            None
        } else if is_leaderless(&self.api, &self.namespace(rollout)).await {
            Some("the operator seems to be down, or is changing its leader: no replica renews its lease")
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

    /// Warns of a pattern that matches no node while others do, as that is likely a slip.
    pub async fn named_nodes(&self, patterns: &Patterns, selector: Option<&str>) -> Result<Vec<Node>> {
        let nodes = self.nodes(patterns, selector).await?;
        if !nodes.is_empty() {
            patterns.unmatched(&nodes).for_each(|text| eprintln!("warning: no node matches {text:?}"));
        }
        Ok(nodes)
    }

    /// The nodes to work on. Here each pattern must match some node.
    pub async fn targets(&self, targets: &Targets) -> Result<Vec<Node>> {
        let patterns = Patterns::new(&targets.nodes)?;
        let nodes = self.nodes(&patterns, targets.selector.as_deref()).await?;
        if let Some(text) = patterns.unmatched(&nodes).next() {
            bail!("no node matches {text:?}");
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
