//! The nodes of a rollout as cells, grouped by a label. In a large cluster a cell stands for several.

use std::collections::BTreeMap;

use console::{Style, pad_str};
use kube::core::ObjectMeta;
use refit_api::{NodeKey, NodeState, Stage, State};
use strum::IntoEnumIterator;

use crate::cluster::Rollout;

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
        match read(NodeKey::Status).map(String::as_str) {
            Some("complete") => Self::Complete,
            Some("erroring") => Self::Failed,
            Some("blocked") => Self::Blocked,
            Some("in_progress") => {
                let state = read(NodeKey::NodeState).and_then(|text| NodeState::parse(text).ok()).unwrap_or_default();
                match state.entries().find(|entry| entry.state == State::InProgress).map(|entry| entry.stage) {
                    Some(Stage::PostInterrupt) => Self::PostInterrupt,
                    Some(stage) if stage.is_interrupt() => Self::Interrupt,
                    Some(_) => Self::Steps,
                    None => Self::Draining,
                }
            }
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

pub fn lines<'a>(
    rollout: &Rollout,
    nodes: impl Iterator<Item = &'a ObjectMeta>,
    by: &str,
    width: usize,
) -> Vec<String> {
    let mut groups = BTreeMap::<&str, Vec<Cell>>::new();
    for node in nodes {
        let group = node.labels.as_ref().and_then(|labels| labels.get(by)).map_or("nodes", String::as_str);
        groups.entry(group).or_default().push(Cell::of(rollout, node));
    }
    while groups.len() > MOST_GROUPS {
        let crowd: Vec<_> =
            [groups.pop_last(), groups.pop_last()].into_iter().flatten().flat_map(|(_, cells)| cells).collect();
        groups.insert("~others", crowd);
    }
    let columns = width.saturating_sub(LABEL + 4).max(10);
    let scale =
        groups.values().map(Vec::len).max().unwrap_or(0).div_ceil(columns * ROWS_EACH - Cell::iter().len()).max(1);
    let mut lines = vec![String::new()];
    for (name, cells) in groups {
        // Rounding up keeps a single failed node visible among thousands.
        let scaled = Cell::iter()
            .flat_map(|kind| vec![kind; cells.iter().filter(|cell| **cell == kind).count().div_ceil(scale)]);
        for (i, row) in scaled.collect::<Vec<_>>().chunks(columns).enumerate() {
            let row: String = row.chunk_by(|a, b| a == b).map(|run| run[0].draw(run.len())).collect();
            lines.push(format!(
                "  {} {row}",
                pad_str(if i == 0 { name } else { "" }, LABEL, console::Alignment::Left, Some("…"))
            ));
        }
    }
    let legend: Vec<_> = Cell::iter().map(|cell| format!("{} {cell}", cell.draw(1))).collect();
    lines.extend(legend.chunks(if width > 105 { 8 } else { 4 }).map(|row| format!("  {}", row.join("  "))));
    lines.push(if scale > 1 { format!("  one cell is up to {scale} nodes") } else { String::new() });
    lines
}
