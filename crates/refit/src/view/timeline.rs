//! A plan's batches on an axis, with a row for each zone and for what is spare. Places are in percent of its width.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use refit_engine::plan::{Batch, Plan};
use refit_placement::Resources;
use serde::Serialize;

/// More zones or racks than this share rows with their neighbours.
const MOST_ROWS: usize = 32;
/// Bars that are closer than this are drawn as one.
const FINEST: f64 = 0.2;
const MOST_TICKS: i64 = 7;
const MINUTE: i64 = 60;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;
const TICKS: [i64; 13] = [
    MINUTE,
    5 * MINUTE,
    10 * MINUTE,
    15 * MINUTE,
    30 * MINUTE,
    HOUR,
    2 * HOUR,
    3 * HOUR,
    6 * HOUR,
    12 * HOUR,
    DAY,
    2 * DAY,
    7 * DAY,
];

#[derive(Serialize)]
pub struct Timeline {
    is_timed: bool,
    ticks: Vec<Tick>,
    zones: Vec<Row>,
    spare: Vec<Row>,
}

#[derive(Serialize)]
struct Tick {
    left: f64,
    label: String,
}

#[derive(Serialize)]
struct Row {
    name: String,
    bars: Vec<Bar>,
}

#[derive(Serialize)]
struct Bar {
    left: f64,
    width: f64,
    /// In percent of the row.
    height: f64,
    /// The nodes that it stands for.
    nodes: usize,
    first_batch: usize,
    is_bad: bool,
}

/// A batch on the axis.
struct Span<'a> {
    batch: &'a Batch,
    number: usize,
    left: f64,
    width: f64,
}

impl Span<'_> {
    fn bar(&self, nodes: usize, height: f64, is_bad: bool) -> Bar {
        Bar { left: self.left, width: self.width, height, nodes, first_batch: self.number, is_bad }
    }
}

impl Timeline {
    /// Without times, each batch is one unit long. With them, nodes that never start are left out.
    pub fn of(plan: &Plan) -> Self {
        let is_timed = plan.finishes.is_some();
        let bounds = |index: usize, batch: &Batch| match is_timed {
            true => Some((batch.starts?.as_second(), batch.ends?.as_second())),
            false => Some((index as i64, index as i64 + 1)),
        };
        let batches =
            plan.batches.iter().enumerate().filter_map(|(index, batch)| Some((index, batch, bounds(index, batch)?)));
        let start = batches.clone().map(|(.., (start, _))| start).min().unwrap_or(0);
        let end = batches.clone().map(|(.., (_, end))| end).max().unwrap_or(0).max(start + 1);
        let percent = |length: i64| length as f64 * 100.0 / (end - start) as f64;
        let spans: Vec<_> = batches
            .map(|(index, batch, (from, to))| Span {
                batch,
                number: index + 1,
                left: percent(from - start),
                width: percent(to - from),
            })
            .collect();
        let ticks = if is_timed { times(start, end) } else { numbers(end) };
        Self {
            is_timed,
            ticks: ticks.into_iter().map(|(at, label)| Tick { left: percent(at - start), label }).collect(),
            zones: zone_rows(plan, &spans),
            spare: spare_rows(&spans),
        }
    }
}

fn times(start: i64, end: i64) -> Vec<(i64, String)> {
    let least = (end - start) / MOST_TICKS;
    let step = TICKS.into_iter().find(|step| *step > least).unwrap_or((least / DAY + 1) * DAY);
    let format = match step {
        DAY.. => "%a %m-%d",
        _ if start / DAY == end / DAY => "%H:%M",
        _ => "%a %H:%M",
    };
    let ticks = (start / step..=end / step).map(|index| index * step).filter(|at| (start..end).contains(at));
    ticks.filter_map(|at| Some((at, Timestamp::from_second(at).ok()?.strftime(format).to_string()))).collect()
}

fn numbers(batches: i64) -> Vec<(i64, String)> {
    let step = 1 + batches / (2 * MOST_TICKS);
    (0..batches).step_by(step as usize).map(|index| (index, (index + 1).to_string())).collect()
}

fn zone_rows(plan: &Plan, spans: &[Span]) -> Vec<Row> {
    let blocked: BTreeSet<_> = plan.blockers.iter().filter_map(|blocker| blocker.node.as_ref()).collect();
    let zones = Vec::from_iter(spans.iter().flat_map(|span| span.batch.zones.keys()).collect::<BTreeSet<_>>());
    let zones_a_row = zones.len().div_ceil(MOST_ROWS).max(1);
    let name = |zone: &String| if zone.is_empty() { "no zone".to_owned() } else { zone.clone() };
    let row = |zones: &[&String]| match zones {
        [first, .., last] => Row { name: format!("{} to {}", name(first), name(last)), bars: Vec::new() },
        _ => Row { name: name(zones[0]), bars: Vec::new() },
    };
    let mut rows: Vec<_> = zones.chunks(zones_a_row).map(row).collect();
    for span in spans {
        let mut nodes_by_row = BTreeMap::<usize, usize>::new();
        for (zone, nodes) in &span.batch.zones {
            *nodes_by_row.entry(zones.partition_point(|other| *other < zone) / zones_a_row).or_default() += nodes;
        }
        let is_bad = span.batch.nodes.iter().any(|node| blocked.contains(node));
        for (row, nodes) in nodes_by_row {
            add(&mut rows[row].bars, span.bar(nodes, 100.0, is_bad));
        }
    }
    rows
}

fn add(bars: &mut Vec<Bar>, bar: Bar) {
    match bars.last_mut() {
        Some(last)
            if bar.width < FINEST && bar.left - (last.left + last.width) < FINEST && last.is_bad == bar.is_bad =>
        {
            (last.width, last.nodes) = (bar.left + bar.width - last.left, last.nodes + bar.nodes);
        }
        _ => bars.push(bar),
    }
}

fn spare_rows(spans: &[Span]) -> Vec<Row> {
    let resources: BTreeSet<_> = spans.iter().flat_map(|span| span.batch.spare.keys()).collect();
    let resources =
        resources.into_iter().filter(|name| ["cpu", "memory"].contains(&name.as_str()) || name.contains('/'));
    let row = |name: &String| {
        let amounts = spans.iter().filter_map(|span| Some((span, *span.batch.spare.get(name)?)));
        let most = amounts.clone().map(|(_, amount)| amount).max().unwrap_or(0).max(1);
        let least = amounts.clone().map(|(_, amount)| amount).min().unwrap_or(0);
        let bars = amounts.map(|(span, amount)| span.bar(0, amount as f64 * 100.0 / most as f64, amount == 0));
        Row { name: format!("spare {name}: {} or more", Resources::show(name, least.into())), bars: bars.collect() }
    };
    resources.map(row).collect()
}
