//! ResourceSlices: the devices that drivers offer.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use refit_cel::{Attribute, DeviceSelector};

use super::wire;
use crate::sharing::{Memo, fingerprint};
use crate::{Node, NodeSelector};

/// How many selectors' verdicts a device remembers.
const MOST_VERDICTS: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct DeviceId(u64);

impl DeviceId {
    pub fn new(driver: &str, pool: &str, device: &str) -> Self {
        Self(fingerprint((driver, pool, device)))
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Slice {
    pub driver: String,
    pub pool: wire::Pool,
    /// Empty if the devices are not local to one node.
    pub node: String,
    pub selector: Option<NodeSelector>,
    pub devices: Vec<Device>,
}

#[derive(Debug, Clone)]
pub(crate) struct Device {
    pub id: DeviceId,
    /// A field that decides whether it can be allocated, and that is not modelled.
    pub unmodelled: Option<&'static str>,
    attributes: Box<[(Box<str>, Attribute)]>,
    capacity: Box<[(Box<str>, i128)]>,
    /// By the fingerprint of the expression.
    verdicts: Arc<Mutex<Vec<(u64, bool)>>>,
}

impl From<wire::SliceSpec> for Slice {
    fn from(spec: wire::SliceSpec) -> Self {
        let device = |device: wire::Device| {
            let unmodelled = [
                ("perDeviceNodeSelection", spec.per_device_node_selection),
                ("consumesCounters", !device.consumes_counters.is_empty()),
                ("taints", !device.taints.is_empty()),
                ("bindingConditions", !device.binding_conditions.is_empty()),
                ("allowMultipleAllocations", device.allow_multiple_allocations),
            ];
            let attributes = device.attributes.into_iter();
            Device {
                id: DeviceId::new(&spec.driver, &spec.pool.name, &device.name),
                unmodelled: unmodelled.into_iter().find_map(|(field, is_set)| is_set.then_some(field)),
                attributes: attributes.filter_map(|(name, value)| Some((name.into(), attribute(value)?))).collect(),
                capacity: device.capacity.into_iter().map(|(name, size)| (name.into(), size.value.millis())).collect(),
                verdicts: Arc::default(),
            }
        };
        let devices = spec.devices.into_iter().map(device).collect();
        Self { devices, driver: spec.driver, pool: spec.pool, node: spec.node_name, selector: spec.node_selector }
    }
}

fn attribute(value: wire::Attribute) -> Option<Attribute> {
    let text = value.string.map(|text| Attribute::String(text.into()));
    let version = value.version.map(|text| Attribute::Version(text.into()));
    value.int.map(Attribute::Int).or(value.bool.map(Attribute::Bool)).or(text).or(version)
}

impl Slice {
    pub fn selects(&self, node: &Node) -> bool {
        self.selector.as_ref().is_none_or(|selector| selector.matches(Some(&node.name), &node.labels))
    }
}

impl Device {
    /// `name` has a domain, which the driver may leave out of its own attributes.
    pub fn attribute(&self, driver: &str, name: &str) -> Option<&Attribute> {
        let find = |name: &str| self.attributes.iter().find(|(known, _)| **known == *name).map(|(_, value)| value);
        find(name).or_else(|| find(name.strip_prefix(driver)?.strip_prefix('/')?))
    }
}

/// Compiled expressions, by their fingerprints.
#[derive(Debug, Clone, Default)]
pub(crate) struct Selectors(Memo<HashMap<u64, Result<DeviceSelector, String>>>);

impl Selectors {
    const MOST: usize = 256;

    pub fn matches(&self, expression: &str, driver: &str, device: &Device) -> Result<bool, String> {
        let (id, mut verdicts) = (fingerprint(expression), device.verdicts.lock());
        if let Some((_, verdict)) = verdicts.iter().find(|(known, _)| *known == id) {
            return Ok(*verdict);
        }
        let mut compiled = self.0.lock();
        if compiled.len() > Self::MOST {
            compiled.clear();
        }
        let selector = compiled.entry(id).or_insert_with(|| {
            let parse_quantity = |text: &str| text.parse().ok().map(crate::Quantity::millis);
            DeviceSelector::compile(expression, parse_quantity).map_err(|error| error.to_string())
        });
        let seen = refit_cel::Device {
            driver,
            attributes: device.attributes.iter().map(|(name, value)| (&**name, value)).collect(),
            capacity: device.capacity.iter().map(|(name, millis)| (&**name, *millis)).collect(),
        };
        let verdict = selector.as_ref()?.matches(&seen).map_err(|error| error.to_string())?;
        verdicts.truncate(MOST_VERDICTS - 1);
        verdicts.insert(0, (id, verdict));
        Ok(verdict)
    }
}
