//! One rollout on nodes of its own, in a cluster that it shares with others.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use refit_api::Reason;
use refit_lab::objects::{self, rebooting, skyhook, with};
use refit_lab::{Client, Fate, Kubelet, Lab};
use serde_json::{Value, json};

use crate::support::*;

/// What becomes of the package pods, by the name of their node or of their package.
pub type Fates = Arc<Mutex<BTreeMap<String, Fate>>>;

pub struct Scene<'a> {
    pub lab: &'a Lab,
    pub kubelet: &'a Kubelet,
    pub fates: &'a Fates,
    pub reason: Reason,
    /// The index of the first of its two nodes.
    pub first: usize,
}

/// What `refit why` has printed after "To clear it".
pub struct Remedy<'a> {
    scene: &'a Scene<'a>,
    text: String,
}

impl Scene<'_> {
    pub fn name(&self) -> String {
        self.reason.to_string().to_lowercase()
    }

    pub fn node(&self, index: usize) -> String {
        objects::node_name(self.first + index)
    }

    pub fn add_nodes(&self) -> Result<()> {
        (0..2).try_for_each(|index| self.lab.create(&labelled_node(self.first + index, "case", &self.name())).map(drop))
    }

    pub fn change_node(&self, index: usize, patch: Value) -> Result<()> {
        self.lab.merge(&node_path(self.first + index), &patch).map(drop)
    }

    pub fn set_condition(&self, index: usize, kind: &str, status: &str) -> Result<()> {
        set_condition(self.lab, self.first + index, kind, status)
    }

    pub fn set_fate(&self, index: usize, fate: Fate) {
        self.fates.lock().unwrap().insert(self.node(index), fate);
    }

    pub fn delete(&self, object: &Value) -> Result<()> {
        self.lab.delete(&Client::path_of(object))
    }

    /// A reboot of one node at a time, unless `more` says otherwise.
    pub fn rollout(&self, more: Value) -> Value {
        let spec = json!({
            "nodeSelectors": {"matchLabels": {"case": self.name()}},
            "interruptionBudget": {"count": 1}, "packages": rebooting(),
        });
        skyhook(&self.name(), with(spec, more))
    }

    pub fn start(&self, more: Value) -> Result<()> {
        self.lab.create(&self.rollout(more)).map(drop)
    }

    pub fn edit(&self, spec: Value) -> Result<()> {
        edit(self.lab, &self.rollout(json!({})), spec)
    }

    pub fn until(&self, holds: impl Fn(&Value) -> bool) -> Result<()> {
        self.lab.until_status(&self.rollout(json!({})), holds).map(drop)
    }

    /// A pod of a ReplicaSet on the first node, with the scene's name as its label `app`.
    pub fn pod(&self) -> Value {
        let owner = json!({
            "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": self.name() + "-1", "uid": "1", "controller": true,
        });
        with(objects::pod(&self.name(), &self.node(0)), json!({"metadata": {"ownerReferences": [owner]}}))
    }

    /// Returns once that pod runs.
    pub fn add_pod(&self, more: Value) -> Result<Value> {
        let pod = self.lab.create(&with(self.pod(), more))?;
        self.lab.until("the pod runs", || self.lab.get(&Client::path_of(&pod))["status"]["phase"] == "Running")?;
        Ok(pod)
    }

    /// A PodDisruptionBudget that lets that pod not go.
    pub fn add_budget(&self, suffix: &str) -> Result<Value> {
        let name = json!({"metadata": {"name": self.name() + suffix}});
        let budget = self.lab.create(&with(objects::disruption_budget(&self.name(), 1), name))?;
        let status = json!({
            "observedGeneration": 1, "disruptionsAllowed": 0, "currentHealthy": 1, "desiredHealthy": 1,
            "expectedPods": 1,
        });
        self.lab.merge(&(Client::path_of(&budget) + "/status"), &json!({"status": status}))
    }

    /// Has admission refuse to create this resource where the name begins with the scene's. Returns the binding.
    pub fn refuse(&self, resource: &str, probe: impl Fn() -> Result<String>) -> Result<Value> {
        let admission = |kind: &str, spec: Value| {
            let metadata = json!({"name": self.name()});
            json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec})
        };
        let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": [resource], "operations": ["CREATE"]});
        let expression = format!("!request.name.startsWith('{}') || request.name.contains('history')", self.name());
        let veto = json!({"expression": expression, "message": "vetoed"});
        let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [veto]});
        self.lab.create(&admission("ValidatingAdmissionPolicy", policy))?;
        let binding = json!({"policyName": self.name(), "validationActions": ["Deny"]});
        let binding = self.lab.create(&admission("ValidatingAdmissionPolicyBinding", binding))?;
        self.lab
            .until("the policy is in force", || probe().is_err_and(|error| error.to_string().contains("vetoed")))?;
        Ok(binding)
    }

    /// Waits until the node has the scene's reason, and asks `refit why`.
    pub fn why(&self, index: usize) -> Result<Remedy<'_>> {
        let (reason, node) = (self.reason.to_string(), self.node(index));
        let is_it = |wait: &Value| {
            wait["reason"] == reason && wait["nodes"].as_array().is_some_and(|nodes| nodes.contains(&json!(node)))
        };
        self.until(|status| status["waits"].as_array().into_iter().flatten().any(is_it))?;
        let answers: Vec<Value> = serde_json::from_str(&expect(self.lab, &format!("why {node} -o json"), &[]))?;
        let answer = answers.iter().find(|answer| answer["rollout"] == self.name()).context("why omits the rollout")?;
        ensure!(answer["reason"] == reason, "why says {answer}");
        Ok(Remedy { scene: self, text: answer["remedy"].as_str().unwrap_or_default().into() })
    }
}

impl Remedy<'_> {
    /// For what only a person can do, which the caller then does.
    pub fn says(&self, words: &str) -> Result<&Self> {
        ensure!(self.text.contains(words), "{:?} does not say {words:?}", self.text);
        Ok(self)
    }

    pub fn is_to_wait(&self) -> Result<()> {
        ensure!(self.text.is_empty(), "a wait that passes by itself has the remedy {:?}", self.text);
        Ok(())
    }

    /// Runs the command that begins with these words, as it is printed.
    pub fn run(&self, start: &str) -> Result<()> {
        let at = self.says(start)?.text.find(start).unwrap_or_default();
        let line = self.text[at..].split(';').next().unwrap_or_default();
        let (program, arguments) = line.split_once(' ').unwrap_or_default();
        let mut command = if program == "refit" { self.scene.lab.command(REFIT) } else { self.scene.lab.kubectl()? };
        let (code, output) = run(command.args(arguments.split(' ')), b"y\n");
        ensure!(code == 0, "{line}: exit {code}\n{output}");
        Ok(())
    }

    /// Makes the edit that the remedy asks for in these words.
    pub fn edit(&self, words: &str, spec: Value) -> Result<()> {
        self.says(words)?.says(&format!("kubectl edit skyhook {}", self.scene.name()))?;
        self.scene.edit(spec)
    }
}
