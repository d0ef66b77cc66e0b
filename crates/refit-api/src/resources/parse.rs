//! Reads the `spec` of a stored object. It is compiled here once, as it is a great deal of code.

use refit_placement::Fault;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{PolicySpec, Spec};

impl Spec {
    #[doc(hidden)]
    pub fn parse(spec: &Value) -> Result<Self, Fault> {
        parse(spec)
    }
}

impl PolicySpec {
    #[doc(hidden)]
    pub fn parse(spec: &Value) -> Result<Self, Fault> {
        parse(spec)
    }
}

fn parse<T: DeserializeOwned>(spec: &Value) -> Result<T, Fault> {
    let spec = if spec.is_null() { &json!({}) } else { spec };
    serde_path_to_error::deserialize(spec)
        .map_err(|error| Fault::new(format!("spec.{}", error.path()), error.inner().to_string()))
}
