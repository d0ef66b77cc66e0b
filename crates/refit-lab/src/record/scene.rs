//! A cluster with an operator in it, and the means to bring it to a halt at a chosen step.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use refit_lab::fixture::{self, Fixture, Hosts};
use refit_lab::objects::{self, node_name};
use refit_lab::{Client, Fate, Kubelet, Lab, Parts, Process, output};
use serde_json::{Value, json};

/// Longer than any pause that an operator makes between two steps.
const QUIET: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub enum Operator {
    Refit(PathBuf),
}

impl Operator {
    fn crds(&self, lab: &Lab) -> Result<Vec<Value>> {
        match self {
            Self::Refit(refit) => Ok(serde_saphyr::from_str_multiple(&output(lab.command(refit).arg("crds"))?)?),
        }
    }

    fn start(&self, lab: &Lab) -> Result<Process> {
        match self {
            Self::Refit(refit) => lab.operator(refit, &["operator"], &[]),
        }
    }
}

/// The node's index, a mode, and what becomes of the pod that runs that mode there.
pub type Halt = (usize, &'static str, Fate);

pub struct Scene {
    process: Option<Process>,
    pub kubelet: Kubelet,
    pub lab: Lab,
    operator: Operator,
    rollout: Value,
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
            hosts_at_change: Hosts::new((0..nodes).map(node_name)),
            counted: 0,
        })
    }

    /// Every other pod succeeds.
    pub fn halt_at(&self, halts: &[Halt]) {
        let halts = halts.to_vec();
        self.kubelet.set_fate(move |work| {
            let mut on_node = halts.iter().filter(|(node, ..)| node_name(*node) == work.node);
            let halt = on_node.find(|(_, mode, _)| work.modes.iter().any(|own| own == mode));
            halt.map_or(Fate::Succeed, |(.., fate)| *fate)
        });
    }

    pub fn create(&mut self, rollout: Value) -> Result<()> {
        self.rollout = self.lab.create(&rollout)?;
        Ok(())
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

    /// Runs the command line of the release that is being recorded.
    pub fn refit(&self, words: &[&str]) -> Result<()> {
        let Operator::Refit(refit) = &self.operator;
        output(self.lab.command(refit).args(words)).map(drop)
    }

    pub fn until_status(&self, holds: impl Fn(&Value) -> bool) -> Result<()> {
        self.lab.until_status(&self.rollout, holds).map(drop)
    }

    pub fn until_complete(&self) -> Result<()> {
        self.lab.until_complete(&self.rollout)?;
        self.until_quiet()
    }

    pub fn until_waiting(&self, reason: &str) -> Result<()> {
        self.until_status(|status| status["waits"].as_array().into_iter().flatten().any(|w| w["reason"] == reason))
    }

    /// Waits for a pod on that node that runs that mode and has not succeeded.
    pub fn until_pod(&self, node: usize, mode: &str) -> Result<()> {
        let selector = format!("spec.nodeName%3D{},status.phase!%3DSucceeded", node_name(node));
        let runs_mode = |pod: &Value| {
            let lists = [&pod["spec"]["initContainers"], &pod["spec"]["containers"]];
            lists.iter().filter_map(|list| list.as_array()).flatten().any(|container| container["args"][0] == mode)
        };
        let found = || self.lab.list(&format!("/api/v1/pods?fieldSelector={selector}")).iter().any(runs_mode);
        self.lab.until(&format!("node {node} runs {mode}"), found).with_context(|| format!("{:?}", self.hosts()))
    }

    fn until_quiet(&self) -> Result<()> {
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

    pub fn into_fixture(mut self, description: &str) -> Result<Fixture> {
        self.stop_operator()?;
        let objects = fixture::objects(&self.lab);
        if let Some(object) = objects.iter().find(|object| object["metadata"]["deletionTimestamp"].is_string()) {
            bail!("{} is being deleted, which a fixture cannot hold", object["metadata"]["name"]);
        }
        Ok(Fixture { description: description.into(), recorded_at: Timestamp::now(), hosts: self.hosts(), objects })
    }
}
