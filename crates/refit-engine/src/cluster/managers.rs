//! Who last changed a field of an object, as far as `metadata.managedFields` tells.

use jiff::Timestamp;
use refit_placement::wire_structs;
use serde_json::Value;

wire_structs! {
    pub(crate) struct Managers { managed_fields: Vec<Manager> }
    struct Manager { manager: String, time: Timestamp, fields_v1: Value }
}

impl Managers {
    /// The name of the field manager that has changed the object last, of those that own something at `path`.
    pub fn of(&self, path: &[&str]) -> &str {
        let owns = |manager: &&Manager| {
            path.iter().try_fold(&manager.fields_v1, |fields, field| fields.get(format!("f:{field}"))).is_some()
        };
        let latest = self.managed_fields.iter().filter(owns).max_by_key(|manager| manager.time);
        latest.map_or("", |manager| &manager.manager)
    }
}
