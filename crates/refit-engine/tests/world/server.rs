//! Stored objects, conditional writes, and a queue of events for each watch.

use std::collections::{BTreeMap, VecDeque};

use refit_engine::{Object, Outcome, Resource, Verb, Write};
use refit_placement::Node;
use serde::de::DeserializeSeed;
use serde_json::{Value, json};

pub enum Event {
    Stored(Object),
    Gone(String),
}

#[derive(Default)]
pub struct Server {
    pub nodes: BTreeMap<String, Node>,
    pub objects: BTreeMap<(Resource, String), Value>,
    pub watches: BTreeMap<Resource, VecDeque<Event>>,
    pub version: u64,
    /// A planted bug: writes that should conflict go through.
    pub ignores_versions: bool,
}

pub fn merge(base: &mut Value, patch: &Value) {
    let Value::Object(fields) = patch else { return *base = patch.clone() };
    if !base.is_object() {
        *base = json!({});
    }
    for (key, value) in fields {
        merge(&mut base[key], value);
    }
    base.as_object_mut().unwrap().retain(|_, value| !value.is_null());
}

impl Server {
    fn publish(&mut self, resource: Resource, event: Event) {
        self.watches.entry(resource).or_default().push_back(event);
    }

    pub fn put_node(&mut self, mut node: Node) -> Object {
        self.version += 1;
        node.version = self.version;
        self.nodes.insert(node.name.clone(), node.clone());
        let object = Object::from_node(node);
        self.publish(Resource::Node, Event::Stored(object.clone()));
        object
    }

    pub fn change_node(&mut self, name: &str, change: impl FnOnce(&mut Node)) -> Option<Object> {
        let mut node = self.nodes.get(name)?.clone();
        change(&mut node);
        Some(self.put_node(node))
    }

    pub fn get(&self, resource: Resource, key: &str) -> Option<&Value> {
        self.objects.get(&(resource, key.into()))
    }

    pub fn all(&self, resource: Resource) -> impl Iterator<Item = (&String, &Value)> {
        self.objects
            .range((resource, String::new())..)
            .take_while(move |((r, _), _)| *r == resource)
            .map(|((_, key), value)| (key, value))
    }

    pub fn put(&mut self, resource: Resource, key: &str, mut value: Value) -> Object {
        self.version += 1;
        let old = self.get(resource, key);
        let generation = old
            .map_or(1, |old| old["metadata"]["generation"].as_i64().unwrap() + i64::from(old["spec"] != value["spec"]));
        let uid = old.map_or(json!(format!("uid{}", self.version)), |old| old["metadata"]["uid"].clone());
        let (namespace, name) = key.split_once('/').unwrap_or(("", key));
        let metadata = json!({
            "namespace": namespace, "name": name, "uid": uid, "generation": generation,
            "resourceVersion": self.version.to_string(),
        });
        merge(&mut value["metadata"], &metadata);
        let object = resource.deserialize(&value).unwrap();
        let finalized =
            value["metadata"]["finalizers"] == json!([]) && value["metadata"]["deletionTimestamp"].is_string();
        self.objects.insert((resource, key.into()), value);
        self.publish(resource, Event::Stored(object.clone()));
        if finalized {
            self.remove(resource, key);
        }
        object
    }

    pub fn patch(&mut self, resource: Resource, key: &str, patch: &Value) -> Option<Object> {
        let mut value = self.get(resource, key)?.clone();
        merge(&mut value, patch);
        Some(self.put(resource, key, value))
    }

    pub fn remove(&mut self, resource: Resource, key: &str) {
        if self.objects.remove(&(resource, key.into())).is_some()
            || resource == Resource::Node && self.nodes.remove(key).is_some()
        {
            self.publish(resource, Event::Gone(key.into()));
        }
    }

    /// Everything as it is now, for an operator that starts.
    pub fn list(&mut self) -> Vec<Object> {
        self.watches.clear();
        let others = self.objects.iter().map(|((resource, _), value)| resource.deserialize(value).unwrap());
        self.nodes.values().cloned().map(Object::from_node).chain(others).collect()
    }

    pub fn write(&mut self, Write { verb, resource, key, body, .. }: &Write) -> Outcome {
        let stored = self.get(*resource, key).cloned();
        let expected = &body["metadata"]["resourceVersion"];
        let conflicts = |stored: &Value| {
            expected.is_string() && *expected != stored["metadata"]["resourceVersion"] && !self.ignores_versions
        };
        Outcome::Done(match (verb, stored) {
            (Verb::Create, None) => Some(self.put(*resource, key, body.clone())),
            (Verb::Create, Some(_)) | (_, None) => return Outcome::Stale,
            (_, Some(stored)) if conflicts(&stored) => return Outcome::Stale,
            (Verb::Replace, _) => Some(self.put(*resource, key, body.clone())),
            (Verb::MergePatch, _) => self.patch(*resource, key, body),
            (Verb::ReplaceStatus, Some(mut stored)) => {
                stored["status"] = body["status"].clone();
                Some(self.put(*resource, key, stored))
            }
            (Verb::Delete, _) => (self.remove(*resource, key), None).1,
        })
    }
}
