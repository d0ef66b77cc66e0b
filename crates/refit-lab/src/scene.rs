//! A cluster with an operator in it, and the means to bring it to a halt at a chosen step.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use refit_lab::fixture::{self, Fixture, Hosts};
use refit_lab::objects::{self, node_name};
use refit_lab::{Client, Fate, Kubelet, Lab, Parts, Process, output};
use serde_json::{Value, json};

use crate::operator::Operator;

/// Longer than any pause that an operator makes between two steps.
const QUIET: Duration = Duration::from_secs(5);

/// A node's place in the order of starting, a mode, and what becomes of the pod that runs that mode there.
pub type Halt = (usize, &'static str, Fate);

/// The nodes in the order in which they start. Upstream's order is arbitrary, so it is learnt from the pods.
#[derive(Clone, Default)]
struct Order(Arc<Mutex<Vec<String>>>);

impl Order {
    /// Refit takes nodes that are alike by name.
    fn expected_of(operator: &Operator, nodes: usize) -> Self {
        match operator {
            Operator::Refit(_) => Self(Arc::new(Mutex::new((0..nodes).map(node_name).collect()))),
            Operator::Upstream(_) => Self::default(),
        }
    }

    /// A node that is new takes the next place.
    fn place(&self, node: &str) -> usize {
        let mut nodes = self.0.lock().expect("no holder panics");
        nodes.iter().position(|known| known == node).unwrap_or_else(|| {
            nodes.push(node.into());
            nodes.len() - 1
        })
    }

    fn node_at(&self, place: usize) -> Option<String> {
        self.0.lock().expect("no holder panics").get(place).cloned()
    }
}

pub struct Scene {
    process: Option<Process>,
    pub kubelet: Kubelet,
    pub lab: Lab,
    operator: Operator,
    rollout: Value,
    order: Order,
    hosts_at_change: Hosts,
    /// How many entries of the journal's `ran` are in `hosts_at_change`.
    counted: usize,
}

impl Scene {
    pub fn new(operator: &Operator, nodes: usize) -> Result<Self> {
        let lab = Lab::bare(Parts::ApiServer)?;
        lab.install(operator.crds(&lab)?)?;
        lab.create_all((0..nodes).map(objects::node))?;
        Ok(Self {
            process: Some(operator.start(&lab)?),
            kubelet: lab.kubelet(),
            lab,
            operator: operator.clone(),
            rollout: Value::Null,
            order: Order::expected_of(operator, nodes),
            hosts_at_change: Hosts::new((0..nodes).map(node_name)),
            counted: 0,
        })
    }

    /// Every other pod succeeds.
    pub fn halt_at(&self, halts: &[Halt]) {
        let (halts, order) = (halts.to_vec(), self.order.clone());
        self.kubelet.set_fate(move |work| {
            let own_place = order.place(&work.node);
            let mut on_node = halts.iter().filter(|(place, ..)| *place == own_place);
            let halt = on_node.find(|(_, mode, _)| work.modes.iter().any(|own| own == mode));
            halt.map_or(Fate::Succeed, |(.., fate)| *fate)
        });
    }

    /// Has the API server refuse the requests that match this rule for the core group. An operator that is stopped
    /// there leaves what a crash just before that request would.
    pub fn refuse(&self, rule: Value) -> Result<()> {
        let (group, metadata) = ("admissionregistration.k8s.io/v1", json!({"name": "freeze"}));
        let rule = objects::with(rule, json!({"apiGroups": [""], "apiVersions": ["v1"]}));
        // This second rule only shows when the policy is in force.
        let probe = json!({
            "apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["namespaces"],
        });
        self.lab.create(&json!({
            "apiVersion": group, "kind": "ValidatingAdmissionPolicy", "metadata": metadata,
            "spec": {"matchConstraints": {"resourceRules": [rule, probe]}, "validations": [{"expression": "false"}]},
        }))?;
        self.lab.create(&json!({
            "apiVersion": group, "kind": "ValidatingAdmissionPolicyBinding", "metadata": metadata,
            "spec": {"policyName": "freeze", "validationActions": ["Deny"]},
        }))?;
        let label = json!({"metadata": {"labels": {"probe": ""}}});
        let is_refused = || self.lab.merge("/api/v1/namespaces/default?dryRun=All", &label).is_err();
        self.lab.until("the policy is in force", is_refused)
    }

    pub fn create(&mut self, rollout: Value) -> Result<()> {
        self.rollout = self.lab.create(&rollout)?;
        Ok(())
    }

    /// The next node to start takes the first place. Call [`Self::halt_at`] after this.
    pub fn forget_order(&mut self) {
        self.order = Order::default();
    }

    pub fn edit(&mut self, spec: Value) -> Result<()> {
        self.begin_change();
        self.lab.merge(&Client::path_of(&self.rollout), &json!({"spec": spec})).map(drop)
    }

    /// What has run so far belongs to an earlier change.
    pub fn begin_change(&mut self) {
        self.hosts_at_change = self.hosts();
        self.hosts_at_change.begin_change();
        self.counted = self.kubelet.journal().ran.len();
    }

    pub fn hosts(&self) -> Hosts {
        self.hosts_at_change.after(&self.kubelet.journal().ran[self.counted..])
    }

    /// Runs the command line of the Refit that is the operator.
    pub fn refit(&self, words: &[&str]) -> Result<()> {
        let Operator::Refit(refit) = &self.operator else { bail!("Refit is not the operator") };
        output(self.lab.command(refit).args(words)).map(drop)
    }

    pub fn until_status(&self, holds: impl Fn(&Value) -> bool) -> Result<()> {
        if let Operator::Refit(_) = self.operator {
            return self.lab.until_status(&self.rollout, holds).map(drop);
        }
        // Upstream does not keep `status.observedGeneration` up to date.
        let status = || self.lab.get(&Client::path_of(&self.rollout))["status"].take();
        self.lab.until("the status is as expected", || holds(&status())).with_context(|| status().to_string())
    }

    pub fn until_complete(&self) -> Result<()> {
        self.until_status(|status| status["status"] == "complete")?;
        self.until_quiet()
    }

    pub fn until_waiting(&self, reason: &str) -> Result<()> {
        self.until_status(|status| status["waits"].as_array().into_iter().flatten().any(|w| w["reason"] == reason))
    }

    /// Waits for a pod that runs that mode and has not succeeded, on the node in that place.
    pub fn until_pod(&self, place: usize, mode: &str) -> Result<()> {
        let found = || {
            let Some(node) = self.order.node_at(place) else { return false };
            let path = format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{node},status.phase!%3DSucceeded");
            self.lab.list(&path).iter().any(|pod| runs_mode(pod, mode))
        };
        self.lab.until(&format!("node {place} runs {mode}"), found).with_context(|| format!("{:?}", self.hosts()))
    }

    pub fn until_quiet(&self) -> Result<()> {
        let (mut last, mut since) = (Vec::new(), Instant::now());
        self.lab.until("nothing changes", || {
            let now = fixture::objects(&self.lab);
            if now != last {
                (last, since) = (now, Instant::now());
            }
            since.elapsed() > QUIET
        })
    }

    /// Kills the operator, once it has done all that it can.
    pub fn stop_operator(&mut self) -> Result<()> {
        if self.process.is_some() {
            self.until_quiet()?;
        }
        self.process = None;
        Ok(())
    }

    /// Applies that operator's CRDs over those of the one that was stopped, and starts it.
    pub fn start_operator(&mut self, operator: &Operator) -> Result<()> {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": operator.crds(&self.lab)?});
        let path = self.lab.dir().join("crds.json");
        std::fs::write(&path, list.to_string())?;
        output(self.lab.kubectl()?.args(["apply", "--server-side", "--force-conflicts", "-f"]).arg(path))?;
        self.process = Some(operator.start(&self.lab)?);
        self.operator = operator.clone();
        Ok(())
    }

    pub fn into_fixture(mut self, description: &str) -> Result<Fixture> {
        self.stop_operator()?;
        let objects = fixture::objects(&self.lab);
        if let Some(object) = objects.iter().find(|object| object["metadata"]["deletionTimestamp"].is_string()) {
            bail!("{} is being deleted, which a fixture cannot hold", object["metadata"]["name"]);
        }
        // Upstream renumbers a batch as its nodes finish, and now and then gives one node two numbers.
        let hosts = self.hosts();
        hosts.check_numbers().context("no later operator could mend this; record it again")?;
        Ok(Fixture { description: description.into(), recorded_at: Timestamp::now(), hosts, objects })
    }
}

fn runs_mode(pod: &Value, mode: &str) -> bool {
    let lists = [&pod["spec"]["initContainers"], &pod["spec"]["containers"]];
    lists.iter().filter_map(|list| list.as_array()).flatten().any(|container| container["args"][0] == mode)
}
