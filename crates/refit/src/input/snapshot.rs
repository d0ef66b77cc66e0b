//! Reads a saved cluster one object at a time, so that memory follows what is kept and not the file.

use std::fmt;
use std::io::{BufReader, Cursor, Read};
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use refit_api::{Flavor, Kind};
use refit_engine::{Object, Resource};
use refit_operator::Seeded;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

const LARGEST: u64 = 16 << 30;
/// YAML must fit; JSON that is larger is streamed, which is slower.
const IN_MEMORY: u64 = 512 << 20;

const QUEUE: usize = 4096;

/// What a snapshot holds.
pub const RESOURCES: [Resource; 9] = [
    Resource::Node,
    Resource::Pod,
    Resource::Budget,
    Resource::Volume,
    Resource::Claim,
    Resource::Namespace,
    Resource::Deployment,
    Resource::Custom(Kind::Policy(Flavor::Skyhook)),
    Resource::Custom(Kind::Policy(Flavor::NodeWright)),
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Head {
    api_version: String,
    kind: String,
}

struct Reader<'a> {
    add: &'a mut dyn FnMut(Object),
    /// The kind of the items of a `PodList` and the like, which do not say it themselves.
    item_kind: String,
    nodes: usize,
}

/// Parses on a thread of its own, while this one hands the objects to `add`.
pub fn read(path: &Path, add: impl FnMut(Object)) -> Result<()> {
    let (sender, objects) = std::sync::mpsc::sync_channel(QUEUE);
    std::thread::scope(|scope| {
        let parser = scope.spawn(move || parse(path, &mut |object| _ = sender.send(object)));
        objects.into_iter().for_each(add);
        parser.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn parse(path: &Path, add: &mut dyn FnMut(Object)) -> Result<()> {
    let mut reader = Reader { add, item_kind: String::new(), nodes: 0 };
    let mut source = super::open(path, LARGEST)?;
    let mut bytes = Vec::with_capacity(path.metadata().map_or(0, |file| file.len().min(IN_MEMORY) as usize + 1));
    source.by_ref().take(IN_MEMORY + 1).read_to_end(&mut bytes)?;
    let start: Vec<_> = bytes.iter().filter(|byte| !byte.is_ascii_whitespace()).take(2).collect();
    if !matches!(start[..], [b'{', b'"'] | [b'[', b'{']) {
        let text = super::text(bytes, IN_MEMORY).map_err(|error| anyhow!("{error}, as YAML; JSON may be larger"))?;
        let documents: Vec<Yaml> =
            serde_saphyr::from_str_multiple_with_options(&text, super::yaml_options(text.len()))?;
        drop(text);
        for document in documents {
            reader.values(&mut serde_json::Deserializer::from_str(&serde_json::to_string(&document)?))?;
        }
    } else if bytes.len() as u64 <= IN_MEMORY {
        reader.values(&mut serde_json::Deserializer::from_str(&super::text(bytes, IN_MEMORY)?))?;
    } else {
        reader.values(&mut serde_json::Deserializer::from_reader(BufReader::new(Cursor::new(bytes).chain(source))))?;
    }
    ensure!(
        reader.nodes > 0,
        "holds no Node; save it with refit snapshot, or kubectl get nodes,pods,pdb,pv,pvc,ns -A -o json"
    );
    Ok(())
}

/// A YAML document, with each item turned into compact JSON as it is read.
#[derive(Serialize, Deserialize)]
struct Yaml {
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<String>,
    #[serde(rename = "apiVersion", default)]
    api_version: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    items: Option<Vec<Compact>>,
    metadata: Option<Compact>,
    spec: Option<Compact>,
    status: Option<Compact>,
}

#[derive(Serialize)]
struct Compact(Box<RawValue>);

impl<'de> Deserialize<'de> for Compact {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        serde_json::value::to_raw_value(&Value::deserialize(from)?).map(Self).map_err(de::Error::custom)
    }
}

impl Reader<'_> {
    fn values<'de, R: serde_json::de::Read<'de>>(&mut self, json: &mut serde_json::Deserializer<R>) -> Result<()> {
        while json.end().is_err() {
            (&mut *self).deserialize(&mut *json)?;
        }
        Ok(())
    }

    fn object(&mut self, json: &str) -> Result<(), String> {
        let head: Head = serde_json::from_str(json).map_err(|_| "an item is not a Kubernetes object")?;
        let kind = if head.kind.is_empty() { &self.item_kind } else { &head.kind };
        let group = head.api_version.rsplit_once('/').map_or("", |(group, _)| group);
        let is_it = |resource: &&Resource| {
            resource.names()[2] == kind && (resource.names()[0] == group || head.api_version.is_empty())
        };
        let Some(&resource) = RESOURCES.iter().find(is_it) else { return Ok(()) };
        let object = resource.read(json).or_else(|_| read_leniently(resource, json))?;
        if object.key.is_empty() || object.key.ends_with('/') {
            return Err(format!("a {kind} has no metadata.name"));
        }
        self.nodes += usize::from(resource == Resource::Node);
        (self.add)(object);
        Ok(())
    }
}

/// Takes a null as a field that is left out, and names the field that is still wrong.
fn read_leniently(resource: Resource, json: &str) -> Result<Object, String> {
    fn drop_nulls(value: &mut Value) {
        match value {
            Value::Object(fields) => fields.retain(|_, field| (drop_nulls(field), !field.is_null()).1),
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

impl<'de> DeserializeSeed<'de> for &mut Reader<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
        from.deserialize_any(self)
    }
}

impl<'de> de::Visitor<'de> for &mut Reader<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a Kubernetes object or a list of them")
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element::<Box<RawValue>>()? {
            self.object(item.get()).map_err(de::Error::custom)?;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        let mut object = Map::new();
        while let Some(key) = fields.next_key::<String>()? {
            if key == "items" {
                let list = object.get("kind").and_then(Value::as_str).unwrap_or_default();
                self.item_kind = list.trim_end_matches("List").into();
                fields.next_value_seed(&mut *self)?;
                self.item_kind.clear();
            } else {
                object.insert(key, fields.next_value()?);
            }
        }
        self.object(&Value::Object(object).to_string()).map_err(de::Error::custom)
    }
}
