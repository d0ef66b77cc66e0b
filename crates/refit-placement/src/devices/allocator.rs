//! Looks for free devices on one node that meet all the requests and constraints of some claims.
//!
//! An error says why the scheduler's answer cannot be told.

use std::collections::BTreeMap;

use foldhash::HashSet;
use refit_cel::Attribute;

use super::Inventory;
use super::claim::Allocation;
use super::slice::{Device, Slice};
use super::wire::{Choice, Constraint, Request, Requests};
use crate::Node;

/// Kubernetes' limit.
const MOST_DEVICES_A_CLAIM: usize = 32;
/// The search can take exponential time.
const MOST_STEPS: usize = 20_000;

#[derive(Clone, Copy)]
struct Offer<'a> {
    slice: &'a Slice,
    device: &'a Device,
    /// Its pool is being published, or names a device twice.
    is_in_doubt: bool,
}

impl<'a> Offer<'a> {
    fn attribute(self, name: &str) -> Option<&'a Attribute> {
        self.device.attribute(&self.slice.driver, name)
    }
}

/// One way to meet a request: `count` of the `candidates`.
struct Way<'a> {
    claim: usize,
    candidates: Vec<Offer<'a>>,
    count: usize,
    /// The constraints that apply, each by its place in the claim and with its attribute.
    constraints: Vec<(usize, &'a str)>,
}

impl Way<'_> {
    /// For a request of all devices that does not, the scheduler fails instead of trying the next node.
    fn agrees_with_itself(&self) -> bool {
        self.constraints.iter().all(|(_, name)| {
            let first = self.candidates[0].attribute(name);
            first.is_some() && self.candidates.iter().all(|offer| offer.attribute(name) == first)
        })
    }
}

/// One allocation for each claim, or `None` if there is no way.
pub(super) fn allocate(
    inventory: &Inventory,
    node: &Node,
    claims: &[&Requests],
) -> Result<Option<Vec<Allocation>>, String> {
    let offers = offers(inventory, node);
    let mut requests = Vec::new();
    for (claim, wanted) in claims.iter().enumerate() {
        for request in &wanted.requests {
            let mut ways = Vec::new();
            for choice in request.exactly.iter().chain(&request.first_available) {
                let Some((candidates, count)) = candidates(inventory, &offers, choice)? else { continue };
                let way = Way { claim, candidates, count, constraints: constraints(wanted, request, choice) };
                if choice.allocation_mode == "All" && !way.agrees_with_itself() {
                    return Err("it claims all devices of a kind, and some differ in its matchAttribute".into());
                }
                ways.push(way);
            }
            if ways.is_empty() {
                return Ok(None);
            }
            requests.push(ways);
        }
    }
    if is_plainly_short(&requests) {
        return Ok(None);
    }
    let mut search = Search { picked: Vec::new(), steps: 0 };
    if search.meet(&requests) {
        return Ok(Some(search.allocations(claims.len())));
    }
    if search.steps > MOST_STEPS { Err("its devices can be combined in too many ways to try".into()) } else { Ok(None) }
}

/// The devices of the newest generation of each pool that the node reaches.
fn offers<'a>(inventory: &'a Inventory, node: &Node) -> Vec<Offer<'a>> {
    let mut pools = BTreeMap::<_, Vec<&Slice>>::new();
    for slice in inventory.slices_for(node) {
        pools.entry((&slice.driver, &slice.pool.name)).or_default().push(slice);
    }
    let mut offers = Vec::new();
    for mut slices in pools.into_values() {
        let newest = slices.iter().map(|slice| slice.pool.generation).max();
        slices.retain(|slice| Some(slice.pool.generation) == newest);
        let devices = slices.iter().flat_map(|slice| slice.devices.iter().map(move |device| (*slice, device)));
        let mut seen = HashSet::default();
        let is_in_doubt = slices.len() < slices[0].pool.resource_slice_count
            || slices.len() > 1 && !devices.clone().all(|(_, device)| seen.insert(device.id));
        offers.extend(devices.map(|(slice, device)| Offer { slice, device, is_in_doubt }));
    }
    offers
}

/// The free devices that the choice selects and how many of them it takes, if there are enough.
fn candidates<'a>(
    inventory: &Inventory,
    offers: &[Offer<'a>],
    choice: &Choice,
) -> Result<Option<(Vec<Offer<'a>>, usize)>, String> {
    let mut selected = Vec::new();
    for offer in offers {
        if is_selected(inventory, *offer, choice)? {
            selected.push(*offer);
        }
    }
    let count = if choice.allocation_mode == "All" { selected.len() } else { choice.count.unwrap_or(1) }.max(1);
    selected.retain(|offer| !inventory.taken.contains_key(&offer.device.id));
    Ok((selected.len() >= count).then_some((selected, count)))
}

fn is_selected(inventory: &Inventory, offer: Offer, choice: &Choice) -> Result<bool, String> {
    let driver = &offer.slice.driver;
    for selector in inventory.classes[&choice.device_class_name].selectors.iter().chain(&choice.selectors) {
        let verdict = inventory.selectors.matches(&selector.cel.expression, driver, offer.device);
        if !verdict.map_err(|cause| format!("its device selector fails on a device of {driver}: {cause}"))? {
            return Ok(false);
        }
    }
    match offer.device.unmodelled {
        Some(field) => Err(format!("devices of {driver} have {field}")),
        None if offer.is_in_doubt => Err(format!("a pool of {driver} is incomplete, or names a device twice")),
        None => Ok(true),
    }
}

fn constraints<'a>(claim: &'a Requests, request: &Request, choice: &Choice) -> Vec<(usize, &'a str)> {
    let is_named = |name: &String| *name == request.name || name.split_once('/') == Some((&request.name, &choice.name));
    let applies = |constraint: &Constraint| constraint.requests.is_empty() || constraint.requests.iter().any(is_named);
    let constraints = claim.constraints.iter().enumerate().filter(|(_, constraint)| applies(constraint));
    constraints.filter_map(|(index, constraint)| Some((index, constraint.match_attribute.as_deref()?))).collect()
}

/// Spares the search every order of seven free devices, where eight requests want one each.
fn is_plainly_short(requests: &[Vec<Way>]) -> bool {
    let fewest = requests.iter().filter_map(|ways| ways.iter().map(|way| way.count).min());
    let free = requests.iter().flatten().flat_map(|way| &way.candidates).map(|offer| offer.device.id);
    requests.len() > 1 && free.collect::<HashSet<_>>().len() < fewest.sum()
}

/// Like the scheduler, it takes the first devices that do, and goes back when a later request cannot be met.
struct Search<'a> {
    picked: Vec<(&'a Way<'a>, Offer<'a>)>,
    steps: usize,
}

impl<'a> Search<'a> {
    fn meet(&mut self, requests: &'a [Vec<Way<'a>>]) -> bool {
        let Some((ways, rest)) = requests.split_first() else { return true };
        ways.iter().any(|way| {
            let of_its_claim = self.picked.iter().filter(|(other, _)| other.claim == way.claim).count();
            of_its_claim + way.count <= MOST_DEVICES_A_CLAIM && self.pick(way, &way.candidates, way.count, rest)
        })
    }

    /// Picks `count` more of the `candidates`, and then meets the `rest`.
    fn pick(&mut self, way: &'a Way<'a>, candidates: &[Offer<'a>], count: usize, rest: &'a [Vec<Way<'a>>]) -> bool {
        if count == 0 {
            return self.meet(rest);
        }
        for (index, offer) in candidates.iter().enumerate() {
            self.steps += 1;
            if self.steps > MOST_STEPS || candidates.len() - index < count {
                break;
            }
            if !self.allows(way, *offer) {
                continue;
            }
            self.picked.push((way, *offer));
            if self.pick(way, &candidates[index + 1..], count - 1, rest) {
                return true;
            }
            self.picked.pop();
        }
        false
    }

    fn allows(&self, way: &Way, offer: Offer) -> bool {
        let is_met = |constraint: &(usize, &str)| {
            let Some(value) = offer.attribute(constraint.1) else { return false };
            let is_bound = |other: &Way| other.claim == way.claim && other.constraints.contains(constraint);
            let first = self.picked.iter().find(|(other, _)| is_bound(other));
            first.is_none_or(|(_, first)| first.attribute(constraint.1) == Some(value))
        };
        self.picked.iter().all(|(_, other)| other.device.id != offer.device.id) && way.constraints.iter().all(is_met)
    }

    fn allocations(&self, claims: usize) -> Vec<Allocation> {
        let mut allocations = vec![Allocation::default(); claims];
        for (way, Offer { slice, device, .. }) in &self.picked {
            let allocation = &mut allocations[way.claim];
            allocation.devices.push(device.id);
            allocation.selectors.extend(slice.selector.clone());
            if !slice.node.is_empty() {
                allocation.node = Some(slice.node.clone());
            }
        }
        allocations
    }
}
