//! The nodes of a rollout as cells, in groups. In a large cluster a cell stands for several.

use std::collections::BTreeMap;

use console::{Style, pad_str};
use kube::core::ObjectMeta;
use refit_api::{Entry, NodeKey, NodeState, PolicySpec, Progress, Stage, State};
use refit_engine::compartments_of;
use refit_placement::Labels;
use strum::IntoEnumIterator;

use crate::output::plain;
use crate::rollout::Rollout;

const MOST_GROUPS: usize = 8;
const ROWS_EACH: usize = 2;
const LABEL: usize = 14;

/// In the order in which cells are laid out.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::EnumIter, strum::Display)]
#[strum(serialize_all = "kebab-case")]
enum Cell {
    Complete,
    PostInterrupt,
    Interrupt,
    Steps,
    Draining,
    Failed,
    Blocked,
    Waiting,
}

impl Cell {
    fn of(rollout: &Rollout, node: &ObjectMeta) -> Self {
        let read = |key| node.annotations.as_ref()?.get(&rollout.flavor.node_key(key, &rollout.meta.name));
        let state = || read(NodeKey::NodeState).and_then(|text| NodeState::parse(text).ok()).unwrap_or_default();
        match read(NodeKey::Status).and_then(|status| status.parse().ok()) {
            Some(Progress::Complete) => Self::Complete,
            Some(Progress::Erroring) => Self::Failed,
            Some(Progress::Blocked) => Self::Blocked,
            Some(Progress::InProgress) => {
                match state().entries().find(|entry| entry.state == State::InProgress).map(|entry| entry.stage) {
                    Some(Stage::PostInterrupt) => Self::PostInterrupt,
                    Some(stage) if stage.is_interrupt() => Self::Interrupt,
                    Some(_) => Self::Steps,
                    None => Self::Draining,
                }
            }
            Some(Progress::Paused | Progress::Disabled) if has_all_packages(rollout, &state()) => Self::Complete,
            _ => Self::Waiting,
        }
    }

    /// Each has its own sign, so that the map reads without colour.
    fn draw(self, count: usize) -> String {
        let (sign, style) = match self {
            Self::Complete => ("■", Style::new().green()),
            Self::PostInterrupt => ("p", Style::new().cyan()),
            Self::Interrupt => ("i", Style::new().magenta()),
            Self::Steps => ("s", Style::new().cyan()),
            Self::Draining => ("d", Style::new().yellow()),
            Self::Failed => ("X", Style::new().red().bold()),
            Self::Blocked => ("!", Style::new().red()),
            Self::Waiting => ("·", Style::new().dim()),
        };
        style.apply_to(sign.repeat(count)).to_string()
    }
}

/// For a node whose status says only that the rollout is held. A config change that is still to come is not seen.
fn has_all_packages(rollout: &Rollout, state: &NodeState) -> bool {
    rollout.spec.packages.iter().all(|(name, package)| match state.0.get(&NodeState::key(name, &package.version)) {
        entry if package.is_marked_for_uninstall() => entry.is_none(),
        Some(Entry { state: State::Complete, stage, .. }) => {
            *stage == Stage::PostInterrupt || *stage == Stage::Config && package.interrupt.is_none()
        }
        _ => false,
    })
}

pub enum Grouping<'a> {
    Label(&'a str),
    Compartments(PolicySpec),
}

impl Grouping<'_> {
    /// The cells of each group. The groups that would not fit on a screen become one.
    fn cells(&self, rollout: &Rollout, nodes: &[&ObjectMeta]) -> Vec<(String, Vec<Cell>)> {
        let unlabelled = Labels::new();
        let labels = nodes.iter().map(|node| node.labels.as_ref().unwrap_or(&unlabelled));
        let names = match self {
            Self::Label(key) => labels.map(|labels| labels.get(*key).map_or("nodes".into(), String::clone)).collect(),
            Self::Compartments(policy) => compartments_of(policy, labels),
        };
        let mut groups = BTreeMap::<String, Vec<Cell>>::new();
        for (name, node) in names.into_iter().zip(nodes) {
            groups.entry(name).or_default().push(Cell::of(rollout, node));
        }
        let mut groups = Vec::from_iter(groups);
        if groups.len() > MOST_GROUPS {
            let rest = groups.split_off(MOST_GROUPS - 1);
            groups.push((format!("{} more", rest.len()), rest.into_iter().flat_map(|(_, cells)| cells).collect()));
        }
        groups
    }
}

pub fn lines(rollout: &Rollout, nodes: &[&ObjectMeta], grouping: &Grouping, width: usize) -> Vec<String> {
    let groups = grouping.cells(rollout, nodes);
    let columns = width.saturating_sub(LABEL + 4).max(10);
    let largest = groups.iter().map(|(_, cells)| cells.len()).max().unwrap_or(0);
    let scale = largest.div_ceil(columns * ROWS_EACH - Cell::iter().len()).max(1);
    let mut lines = vec![String::new()];
    for (name, cells) in groups {
        // Rounding up keeps a single failed node visible among thousands.
        let scaled = Cell::iter()
            .flat_map(|kind| vec![kind; cells.iter().filter(|cell| **cell == kind).count().div_ceil(scale)]);
        for (i, row) in scaled.collect::<Vec<_>>().chunks(columns).enumerate() {
            let row: String = row.chunk_by(|a, b| a == b).map(|run| run[0].draw(run.len())).collect();
            let name = if i == 0 { plain(&name) } else { String::new() };
            lines.push(format!("  {} {row}", pad_str(&name, LABEL, console::Alignment::Left, Some("…"))));
        }
    }
    let legend: Vec<_> = Cell::iter().map(|cell| format!("{} {cell}", cell.draw(1))).collect();
    lines.extend(legend.chunks(if width > 105 { 8 } else { 4 }).map(|row| format!("  {}", row.join("  "))));
    lines.push(if scale > 1 { format!("  one cell is up to {scale} nodes") } else { String::new() });
    lines
}
