//! How the resources' fields are declared and defaulted.

use refit_placement::Fault;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

macro_rules! spec_structs {
    ($($(#[$doc:meta])* pub struct $name:ident $body:tt)*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "camelCase")]
        pub struct $name $body
    )*};
}
pub(super) use spec_structs;

pub(super) fn yes() -> bool {
    true
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub(super) fn parse_spec<T: DeserializeOwned>(spec: &Value) -> Result<T, Fault> {
    let spec = if spec.is_null() { &json!({}) } else { spec };
    serde_path_to_error::deserialize(spec)
        .map_err(|error| Fault::new(format!("spec.{}", error.path()), error.inner().to_string()))
}
