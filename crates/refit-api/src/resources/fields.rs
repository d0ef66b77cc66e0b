//! How the resources' fields are declared and defaulted.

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
