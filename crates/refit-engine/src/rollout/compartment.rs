//! The groups of nodes that advance on their own, and which of them gets a node that several select.

use std::collections::BTreeMap;

use refit_api::{DEFAULT_COMPARTMENT, Growth, Limit, Pace, PolicySpec, digest};
use refit_placement::{LabelSelector, Labels};
use serde_json::json;

/// One bit for each compartment whose selector matches. The schema allows 100 compartments.
pub(crate) type Matches = u128;

#[derive(Debug)]
pub(crate) struct Compartment {
    pub name: String,
    selector: Option<LabelSelector>,
    pub limit: Option<Limit>,
    pub strategy: Option<(Growth, Pace)>,
}

impl Compartment {
    /// For the nodes that no other claims.
    pub fn fallback(limit: Option<Limit>, strategy: Option<(Growth, Pace)>) -> Self {
        Self { name: DEFAULT_COMPARTMENT.into(), selector: None, limit, strategy }
    }

    /// The fallback is the last.
    pub fn of_policy(PolicySpec { default, compartments, .. }: &PolicySpec) -> Vec<Self> {
        let named = compartments.iter().map(|compartment| Self {
            name: compartment.name.clone(),
            selector: Some(compartment.selector.clone()),
            limit: Limit::new(compartment.budget.count, compartment.budget.percent),
            strategy: compartment.strategy.as_ref().and_then(|strategy| strategy.chosen()),
        });
        let limit = Limit::new(default.budget.count, default.budget.percent);
        named.chain([Self::fallback(limit, default.strategy.chosen())]).collect()
    }

    pub fn ceiling(&self, nodes: usize) -> usize {
        self.limit.map_or(nodes, |limit| limit.of(nodes))
    }
}

pub(super) fn division(policy: &PolicySpec) -> String {
    let selectors: BTreeMap<_, _> = policy.compartments.iter().map(|it| (&it.name, &it.selector)).collect();
    if selectors.is_empty() { String::new() } else { digest(&json!(selectors).to_string()) }
}

pub(crate) fn matches(compartments: &[Compartment], labels: &Labels) -> Matches {
    let selects = |compartment: &Compartment| compartment.selector.as_ref().is_some_and(|s| s.matches(labels));
    (0..Matches::BITS)
        .zip(compartments)
        .fold(0, |bits, (i, compartment)| bits | Matches::from(selects(compartment)) << i)
}

pub(crate) fn has_match(matches: Matches, index: usize) -> bool {
    matches.checked_shr(index as u32).is_some_and(|bits| bits & 1 == 1)
}

/// The order in which compartments claim nodes, the most cautious first. `matching` counts what each selects.
pub(crate) fn precedence(compartments: &[Compartment], matching: impl Fn(usize) -> usize) -> Vec<usize> {
    let mut order: Vec<_> = (0..compartments.len() - 1).collect();
    order.sort_by_cached_key(|i| {
        let compartment = &compartments[*i];
        let haste = match compartment.strategy {
            Some((Growth::Fixed, _)) => 0,
            Some((Growth::Linear(_), _)) => 1,
            Some((Growth::Exponential(_), _)) => 2,
            None => 3,
        };
        (haste, compartment.ceiling(matching(*i)), &compartment.name)
    });
    order
}

/// The index of the compartment that gets a node.
pub(crate) fn claimant(compartments: &[Compartment], precedence: &[usize], matches: Matches) -> usize {
    precedence.iter().copied().find(|i| has_match(matches, *i)).unwrap_or(compartments.len() - 1)
}

/// The name of each node's compartment. It needs all the nodes of the rollout, as their numbers settle overlaps.
pub fn compartments_of<'a>(policy: &PolicySpec, nodes: impl IntoIterator<Item = &'a Labels>) -> Vec<String> {
    let compartments = Compartment::of_policy(policy);
    let nodes: Vec<_> = nodes.into_iter().map(|labels| matches(&compartments, labels)).collect();
    let order = precedence(&compartments, |i| nodes.iter().filter(|matches| has_match(**matches, i)).count());
    nodes.iter().map(|matches| compartments[claimant(&compartments, &order, *matches)].name.clone()).collect()
}
