//! The line that each field of a document stands on.

use std::collections::HashMap;
use std::fmt;

use anyhow::Result;
use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess};
use serde_json::Value;
use serde_saphyr::Spanned;

/// A document that remembers where each of its parts stood.
pub(super) enum Tree {
    Scalar(Value),
    List(Vec<Spanned<Tree>>),
    Map(Vec<(Spanned<String>, Tree)>),
}

/// The line of each field, by its path.
#[derive(Default)]
pub struct Lines(HashMap<String, u64>);

impl Lines {
    pub fn of_text(text: &str) -> Self {
        let mut lines = Self::default();
        _ = serde_saphyr::from_str::<Tree>(text).map(|tree| lines.strip(tree, ""));
        lines
    }

    /// A field that is missing has the line of the nearest one above it.
    pub fn find(&self, mut path: &str) -> u64 {
        while !self.0.contains_key(path) && !path.is_empty() {
            path = &path[..path.rfind(['.', '[']).unwrap_or(0)];
        }
        self.0.get(path).copied().unwrap_or(1)
    }

    pub(super) fn strip(&mut self, tree: Tree, path: &str) -> Value {
        let mut descend = |child: Tree, below: String, line: u64| {
            self.0.entry(path.into()).or_insert(line);
            self.0.insert(below.clone(), line);
            self.strip(child, &below)
        };
        match tree {
            Tree::Scalar(value) => value,
            Tree::List(items) => (items.into_iter().enumerate())
                .map(|(i, item)| descend(item.value, format!("{path}[{i}]"), item.referenced.line()))
                .collect(),
            Tree::Map(fields) => {
                let dot = if path.is_empty() { "" } else { "." };
                let fields = fields.into_iter().map(|(key, value)| {
                    let value = descend(value, format!("{path}{dot}{}", key.value), key.referenced.line());
                    (key.value, value)
                });
                fields.collect()
            }
        }
    }
}

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(TreeVisitor)
    }
}

struct TreeVisitor;

macro_rules! scalars {
    ($($visit:ident: $type:ty),*) => {$(
        fn $visit<E: de::Error>(self, value: $type) -> Result<Tree, E> {
            Ok(Tree::Scalar(value.into()))
        }
    )*};
}

impl<'de> de::Visitor<'de> for TreeVisitor {
    type Value = Tree;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("YAML or JSON")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E: de::Error>(self) -> Result<Tree, E> {
        Ok(Tree::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Tree, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Tree::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Tree, A::Error> {
        std::iter::from_fn(|| fields.next_entry().transpose()).collect::<Result<_, _>>().map(Tree::Map)
    }
}
