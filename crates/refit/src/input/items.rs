//! Parses the items of a snapshot, each as the kind that it names.

use std::fmt;

use anyhow::{Context, Result, anyhow, bail, ensure};
use refit_engine::{Object, Resource};
use refit_operator::Seeded;
use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::snapshot::resources;

/// Items that have yet to be parsed.
#[derive(Default)]
pub struct Items {
    json: String,
    ends: Vec<usize>,
    /// How many of their list have come before them.
    earlier: usize,
    name_their_kind: bool,
}

impl Items {
    pub fn bytes(&self) -> usize {
        self.json.len()
    }

    /// It goes by the first of them.
    pub fn name_their_kind(&self) -> bool {
        self.name_their_kind
    }

    /// Takes them out, to make room for the next of their list.
    pub fn take(&mut self) -> Self {
        let next = Self { earlier: self.earlier + self.ends.len(), ..Self::default() };
        std::mem::replace(self, next)
    }

    pub fn push(&mut self, item: &str) {
        if self.ends.is_empty() {
            self.name_their_kind = Head::of(item).is_some_and(|head| !head.kind.is_empty());
        }
        self.json.push_str(item);
        self.ends.push(self.json.len());
    }

    /// `usual_kind` is that of the items which name none.
    pub fn parse(&self, usual_kind: &str) -> Result<Vec<Object>> {
        let (mut objects, mut start) = (Vec::with_capacity(self.ends.len()), 0);
        for (number, &end) in (self.earlier + 1..).zip(&self.ends) {
            let item = &self.json[std::mem::replace(&mut start, end)..end];
            let Some(mut object) = object(item, usual_kind, number)? else { continue };
            if let Some(previous) = objects.last() {
                object.share_with(previous);
            }
            objects.push(object);
        }
        Ok(objects)
    }
}

/// `None` for a kind that a plan does not read.
fn object(json: &str, usual_kind: &str, number: usize) -> Result<Option<Object>> {
    let head =
        Head::of(json).with_context(|| format!("an item is not a Kubernetes object: number {number} of its list"))?;
    let kind = if head.kind.is_empty() { usual_kind } else { &head.kind };
    ensure!(!kind.is_empty(), "an item has no kind: number {number} of its list");
    let group = head.api_version.rsplit_once('/').map_or("", |(group, _)| group);
    let is_it = |resource: &Resource| {
        resource.names()[2] == kind && (resource.names()[0] == group || head.api_version.is_empty())
    };
    let Some(resource) = resources().find(is_it) else { return Ok(None) };
    let object = resource.read(json).or_else(|_| read_leniently(resource, json)).map_err(|cause| anyhow!(cause))?;
    if object.key.is_empty() || object.key.ends_with('/') {
        bail!("a {kind} has no metadata.name: number {number} of its list");
    }
    Ok(Some(object))
}

/// Takes a null as a field that is left out, and names the field that is still wrong.
fn read_leniently(resource: Resource, json: &str) -> Result<Object, String> {
    fn drop_nulls(value: &mut Value) {
        match value {
            Value::Object(fields) => {
                fields.retain(|_, field| !field.is_null());
                fields.values_mut().for_each(drop_nulls);
            }
            Value::Array(items) => items.iter_mut().for_each(drop_nulls),
            _ => {}
        }
    }
    let mut value: Value = serde_json::from_str(json).map_err(|error| error.to_string())?;
    drop_nulls(&mut value);
    let mut track = serde_path_to_error::Track::new();
    let result = resource.deserialize(serde_path_to_error::Deserializer::new(&value, &mut track));
    result.map_err(|error| format!("{} {}: {}: {error}", resource.names()[2], value["metadata"]["name"], track.path()))
}

#[derive(Default)]
struct Head {
    api_version: String,
    kind: String,
}

impl Head {
    /// The two fields come first as a rule, so it stops once it has both. `serde_json` takes that for an error.
    fn of(json: &str) -> Option<Self> {
        let mut head = None;
        _ = serde_json::Deserializer::from_str(json).deserialize_map(HeadVisitor(&mut head));
        head
    }
}

struct HeadVisitor<'a>(&'a mut Option<Head>);

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "camelCase")]
enum Field {
    ApiVersion,
    Kind,
    #[serde(other)]
    Other,
}

impl<'de> Visitor<'de> for HeadVisitor<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a Kubernetes object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        let mut head = Head::default();
        while head.api_version.is_empty() || head.kind.is_empty() {
            match fields.next_key()? {
                Some(Field::ApiVersion) => head.api_version = fields.next_value()?,
                Some(Field::Kind) => head.kind = fields.next_value()?,
                Some(Field::Other) => _ = fields.next_value::<IgnoredAny>()?,
                None => break,
            }
        }
        *self.0 = Some(head);
        Ok(())
    }
}
