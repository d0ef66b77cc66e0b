//! A node with changes pencilled in. A change back to what is stored is no change.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use refit_placement::{Condition, Labels, Node, Taint};

use crate::clock::whole_seconds;
use crate::{NodePatch, Notice, Span};

pub(crate) struct Draft<'a> {
    pub stored: &'a Arc<Node>,
    now: Timestamp,
    patch: NodePatch,
}

type Changes = BTreeMap<String, Option<String>>;

fn read<'a>(stored: &'a Labels, changes: &'a Changes, key: &str) -> Option<&'a str> {
    changes.get(key).map_or(stored.get(key), Option::as_ref).map(String::as_str)
}

fn write(stored: &Labels, changes: &mut Changes, key: &str, value: Option<&str>) {
    if stored.get(key).map(String::as_str) == value {
        changes.remove(key);
    } else {
        changes.insert(key.into(), value.map(String::from));
    }
}

impl<'a> Draft<'a> {
    pub fn new(stored: &'a Arc<Node>, now: Timestamp) -> Self {
        Self { stored, now, patch: NodePatch::default() }
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        read(&self.stored.annotations, &self.patch.annotations, key)
    }

    pub fn annotate(&mut self, key: &str, value: Option<&str>) {
        write(&self.stored.annotations, &mut self.patch.annotations, key, value);
    }

    pub fn annotation_keys(&self) -> impl Iterator<Item = &str> {
        let unchanged = self.stored.annotations.keys().filter(|key| !self.patch.annotations.contains_key(*key));
        let written = self.patch.annotations.iter().filter(|(_, value)| value.is_some()).map(|(key, _)| key);
        unchanged.chain(written).map(String::as_str)
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        read(&self.stored.labels, &self.patch.labels, key)
    }

    pub fn set_label(&mut self, key: &str, value: Option<&str>) {
        write(&self.stored.labels, &mut self.patch.labels, key, value);
    }

    pub fn is_cordoned(&self) -> bool {
        self.patch.unschedulable.unwrap_or(self.stored.unschedulable)
    }

    pub fn set_cordoned(&mut self, cordoned: bool) {
        self.patch.unschedulable = (cordoned != self.stored.unschedulable).then_some(cordoned);
    }

    fn taints(&self) -> &[Taint] {
        self.patch.taints.as_ref().unwrap_or(&self.stored.taints)
    }

    pub fn has_taint(&self, taint: &Taint) -> bool {
        self.taints().iter().any(|other| other.same_slot(taint))
    }

    /// Returns whether that changed anything.
    pub fn set_taint(&mut self, taint: &Taint, present: bool) -> bool {
        let changes = self.has_taint(taint) != present;
        if changes {
            let others = self.taints().iter().filter(|other| !other.same_slot(taint));
            let taints: Vec<_> = others.chain(present.then_some(taint)).cloned().collect();
            self.patch.taints = (taints != self.stored.taints).then_some(taints);
        }
        changes
    }

    pub fn set_condition(&mut self, kind: &str, value: Option<(bool, &str)>) {
        let value = value.map(|(status, reason)| (if status { "True" } else { "False" }, reason));
        if self.stored.condition(kind).map(|stored| (&*stored.status, &*stored.reason)) == value {
            self.patch.conditions.remove(kind);
            return;
        }
        let condition = value.map(|(status, reason)| Condition {
            r#type: kind.into(),
            status: status.into(),
            reason: reason.into(),
            last_transition_time: Some(whole_seconds(self.now)),
        });
        self.patch.conditions.insert(kind.into(), condition);
    }

    pub fn announce(&mut self, notice: Notice) {
        self.patch.notices.push(notice);
    }

    pub fn time(&mut self, span: Span, began: Timestamp) {
        self.patch.spans.push((span, self.now.duration_since(began).as_secs_f64().max(0.0)));
    }

    pub fn is_changed(&self) -> bool {
        !self.patch.is_empty()
    }

    pub fn into_patch(mut self) -> NodePatch {
        if self.patch.touches_spec() {
            // They go with the next write.
            self.patch.conditions.clear();
        }
        NodePatch { name: self.stored.name.clone(), version: self.stored.version, ..self.patch }
    }
}
