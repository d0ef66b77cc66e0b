//! An API server: stored objects, conditional writes, and a queue of events for each watch.

use std::collections::{BTreeMap, VecDeque};

use refit_engine::{Object, Reply, Resource, Verb, Write};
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
    objects: BTreeMap<Resource, BTreeMap<String, Value>>,
    pub watches: BTreeMap<Resource, VecDeque<Event>>,
    /// Grows with every write, so it also orders events that share an instant.
    pub version: u64,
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

pub fn is_finished(pod: &Value) -> bool {
    matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"))
}

pub fn is_terminating(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

impl Server {
    fn publish(&mut self, resource: Resource, event: Event) {
        self.watches.entry(resource).or_default().push_back(event);
    }

    /// The reply to the write that has just been stored.
    pub fn reply(&self, resource: Resource) -> Reply {
        let stored = |event: &Event| if let Event::Stored(object) = event { Some(object.clone()) } else { None };
        Reply::Done(self.watches[&resource].iter().rev().find_map(stored))
    }

    pub fn put_node(&mut self, mut node: Node) {
        self.version += 1;
        node.version = self.version;
        self.nodes.insert(node.name.clone(), node.clone());
        self.publish(Resource::Node, Event::Stored(Object::from_node(node)));
    }

    pub fn change_node(&mut self, name: &str, change: impl FnOnce(&mut Node)) {
        let Some(mut node) = self.nodes.remove(name) else { return };
        change(&mut node);
        self.put_node(node);
    }

    pub fn get(&self, resource: Resource, key: &str) -> Option<&Value> {
        self.objects.get(&resource)?.get(key)
    }

    pub fn all(&self, resource: Resource) -> impl Iterator<Item = (&String, &Value)> {
        self.objects.get(&resource).into_iter().flatten()
    }

    pub fn pods_on<'a>(&'a self, node: &'a str) -> impl Iterator<Item = (&'a String, &'a Value)> {
        self.all(Resource::Pod).filter(move |(_, pod)| pod["spec"]["nodeName"] == node)
    }

    /// Creates or replaces an object.
    pub fn put(&mut self, resource: Resource, key: &str, mut value: Value) {
        let (uid, generation) = match self.get(resource, key) {
            Some(old) => {
                let generation = old["metadata"]["generation"].as_i64().unwrap();
                (old["metadata"]["uid"].clone(), generation + i64::from(old["spec"] != value["spec"]))
            }
            None => (format!("uid{}", self.version + 1).into(), 1),
        };
        let (namespace, name) = key.split_once('/').unwrap_or(("", key));
        let metadata = &mut value["metadata"];
        (metadata["namespace"], metadata["name"]) = (namespace.into(), name.into());
        (metadata["uid"], metadata["generation"]) = (uid, generation.into());
        self.store(resource, key, value);
    }

    /// Changes an object in place, in anything but its spec.
    pub fn change(&mut self, resource: Resource, key: &str, change: impl FnOnce(&mut Value)) {
        let Some(mut value) = self.objects.get_mut(&resource).and_then(|objects| objects.remove(key)) else { return };
        change(&mut value);
        self.store(resource, key, value);
    }

    pub fn patch(&mut self, resource: Resource, key: &str, patch: &Value) {
        let Some(mut value) = self.get(resource, key).cloned() else { return };
        merge(&mut value, patch);
        self.put(resource, key, value);
    }

    fn store(&mut self, resource: Resource, key: &str, mut value: Value) {
        self.version += 1;
        value["metadata"]["resourceVersion"] = self.version.to_string().into();
        let object = resource.deserialize(&value).unwrap();
        let has_finalizers = value["metadata"]["finalizers"].as_array().is_some_and(|list| !list.is_empty());
        let is_finalized = matches!(resource, Resource::Custom(_)) && is_terminating(&value) && !has_finalizers;
        self.objects.entry(resource).or_default().insert(key.into(), value);
        self.publish(resource, Event::Stored(object));
        if is_finalized {
            self.remove(resource, key);
        }
    }

    pub fn remove(&mut self, resource: Resource, key: &str) {
        let existed = match resource {
            Resource::Node => self.nodes.remove(key).is_some(),
            _ => self.objects.get_mut(&resource).and_then(|objects| objects.remove(key)).is_some(),
        };
        if existed {
            self.publish(resource, Event::Gone(key.into()));
        }
    }

    /// What a watch that starts again reports: the objects that are gone, and the others as they are now.
    pub fn relist(&mut self, resource: Resource) -> Vec<Event> {
        let present: Vec<Object> = match resource {
            Resource::Node => self.nodes.values().cloned().map(Object::from_node).collect(),
            _ => self.all(resource).map(|(_, value)| resource.deserialize(value).unwrap()).collect(),
        };
        let mut events = Vec::from(self.watches.remove(&resource).unwrap_or_default());
        events.retain(|event| matches!(event, Event::Gone(key) if present.iter().all(|object| object.key != *key)));
        events.extend(present.into_iter().map(Event::Stored));
        events
    }

    pub fn write(&mut self, Write { verb, resource, key, body, .. }: &Write) -> Reply {
        let preconditions = [
            (&body["metadata"]["resourceVersion"], "resourceVersion"),
            (&body["uid"], "uid"),
            (&body["preconditions"]["uid"], "uid"),
        ];
        let meets = |stored: &Value| {
            preconditions.iter().all(|(wanted, field)| !wanted.is_string() || **wanted == stored["metadata"][field])
        };
        let is_current = match verb {
            Verb::Create => self.get(*resource, key).is_none(),
            _ => self.get(*resource, key).is_some_and(meets),
        };
        match verb {
            _ if !is_current => return Reply::Stale,
            Verb::Create | Verb::Replace => self.put(*resource, key, body.clone()),
            Verb::MergePatch => self.patch(*resource, key, body),
            Verb::ReplaceStatus => self.change(*resource, key, |stored| stored["status"] = body["status"].clone()),
            Verb::Delete => {
                self.remove(*resource, key);
                return Reply::Done(None);
            }
        }
        self.reply(*resource)
    }
}
