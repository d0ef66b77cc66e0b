//! Seeded histories full of faults, under the checks of `safety`.
//!
//! `SEEDS=n` or `SEEDS=a..b` runs those; `SEED=n` replays one, with a trace. `FAULTS=a,b` allows only those faults.

mod ending;
mod faults;
mod history;
mod setup;

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use strum::IntoEnumIterator;

use self::faults::Fault;
use self::history::History;

/// Returns what went wrong, if anything.
fn simulate(seed: u64, traces: bool, faults: &[Fault]) -> Option<String> {
    let mut history = History::new(seed, traces, faults);
    let result = catch_unwind(AssertUnwindSafe(|| {
        history.play();
        ending::check(&mut history);
    }));
    let panic = result.err()?;
    Some(panic.downcast_ref::<String>().cloned().unwrap_or_else(|| panic.downcast_ref::<&str>().unwrap().to_string()))
}

fn number(text: &str) -> u64 {
    text.parse().expect("write SEED=n, SEEDS=n or SEEDS=a..b")
}

fn seeds() -> Range<u64> {
    let range = std::env::var("SEEDS").unwrap_or("100".into());
    let (first, end) = range.split_once("..").unwrap_or(("0", &range));
    number(first)..number(end)
}

fn faults() -> Vec<Fault> {
    match std::env::var("FAULTS") {
        Ok(names) => names.split_terminator(',').map(|name| name.parse().expect("FAULTS names no fault")).collect(),
        Err(_) => Fault::iter().collect(),
    }
}

#[test]
fn every_history_is_safe_and_ends_clean() {
    let faults = &faults();
    if let Ok(seed) = std::env::var("SEED") {
        return assert_eq!(simulate(number(&seed), true, faults), None);
    }
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let failures: Vec<_> = std::thread::scope(|scope| {
        let share = |thread| {
            let seeds = seeds().skip(thread).step_by(threads);
            scope.spawn(move || Vec::from_iter(seeds.filter_map(|seed| Some((seed, simulate(seed, false, faults)?)))))
        };
        (0..threads).map(share).collect::<Vec<_>>().into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    let mut by_rule = BTreeMap::<&str, Vec<u64>>::new();
    for (seed, failure) in &failures {
        by_rule.entry(failure.split(':').next().unwrap()).or_default().push(*seed);
    }
    let lines = by_rule.iter_mut().map(|(rule, seeds)| {
        seeds.sort_unstable();
        format!("broken: {rule}, in {} histories, as in {:?}", seeds.len(), &seeds[..seeds.len().min(5)])
    });
    assert!(failures.is_empty(), "replay one with SEED=n\n{}", lines.collect::<Vec<_>>().join("\n"));
}
