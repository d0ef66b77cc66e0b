//! `refit plan`.

use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use refit_api::{Gates, Kind, Limit};
use refit_engine::plan::{Finding, Planner};
use refit_engine::{Resource, Settings, some_of};
use refit_operator::{Seeded, max_unavailable, unknown_metrics};
use serde::Deserialize;

use crate::cli::{Global, PlanArgs};
use crate::cluster::Cluster;
use crate::input::manifest::Manifests;
use crate::input::{self, snapshot};
use crate::output::{Format, say};
use crate::view;

/// Most of a plan runs on one thread, and each further one holds memory of its own.
const MOST_THREADS: usize = 4;

fn planner(arguments: &PlanArgs, max_unavailable: Option<Limit>) -> Planner {
    // No real namespace has this name, so the cluster's own package pods are left alone.
    let settings = Settings { namespace: "(plan)".into(), max_unavailable, ..Settings::default() };
    let mut planner = Planner::new(settings, arguments.start.unwrap_or_else(jiff::Timestamp::now));
    if let Some(time) = arguments.node_time {
        planner.set_node_time(time);
    }
    if arguments.find_limit {
        planner.find_limit();
    }
    planner
}

pub async fn run(global: &Global, arguments: &PlanArgs) -> Result<ExitCode> {
    let from_stdin = arguments.files.paths().chain(arguments.snapshot.as_deref()).filter(|path| *path == "-").count();
    ensure!(from_stdin <= 1, "only one file can come from standard input");
    let manifests = Manifests::read(arguments.files.paths());
    ensure!(manifests.errors.is_empty(), "{}", manifests.errors.join("\n"));
    let has_rollout = manifests.objects.iter().any(|(kind, _)| matches!(kind, Kind::Rollout(_)));
    ensure!(has_rollout, "{}: holds no Skyhook or NodeWright", some_of(arguments.files.paths().map(input::name), 3));
    ensure!(arguments.node_time.is_none_or(|time| time.secs() > 0), "--node-time must be 1s or more");
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    rayon::ThreadPoolBuilder::new().num_threads(cores.min(MOST_THREADS)).build_global()?;

    let (mut planner, origin, warnings) = match &arguments.snapshot {
        Some(path) => {
            let mut planner = planner(arguments, arguments.max_unavailable);
            let mut origin =
                snapshot::read(path, |object| planner.add_existing(object)).with_context(|| input::name(path))?;
            origin.cluster.get_or_insert_with(|| input::name(path));
            (planner, origin, Vec::new())
        }
        None => {
            let cluster = Cluster::connect(global).await?;
            let mut planner = match arguments.max_unavailable {
                Some(limit) => planner(arguments, Some(limit)),
                None => planner(arguments, max_unavailable(&cluster.api).await),
            };
            let add = |resource: Resource, json: &str| resource.read(json).map(|object| planner.add_existing(object));
            super::snapshot::list(&cluster, add).await?;
            (planner, super::snapshot::origin(&cluster), check_metrics(&cluster, &manifests).await)
        }
    };
    for (kind, object) in &manifests.objects {
        planner.add(Resource::Custom(*kind).read(&object.to_string())?);
    }
    let mut plan = planner.plan().map_err(|fault| anyhow!(fault))?;
    std::mem::forget(planner);
    plan.warnings.extend(warnings);
    if global.output == Format::Html {
        say!("{}", view::page::render(&plan, &origin)?);
    } else if !global.output.structured(&plan)? {
        view::plan::lines(&plan, global.verbose || global.output == Format::Wide)
            .iter()
            .for_each(|line| say!("{line}"));
    }
    Ok(ExitCode::from(if plan.blockers.is_empty() { 0 } else { super::BLOCKED }))
}

/// Asks each gate's Prometheus whether it has the query's metrics. A plan reads no Secret.
async fn check_metrics(cluster: &Cluster<'_>, manifests: &Manifests) -> Vec<Finding> {
    let gates = manifests.objects.iter().filter_map(|(_, object)| Gates::deserialize(&object["spec"]["gates"]).ok());
    let checks = gates.flat_map(|gates| gates.prometheus).map(async |gate| {
        let answer = match (&gate.bearer_token_secret_ref, &gate.ca_secret_ref) {
            (None, None) => {
                unknown_metrics(&cluster.api, "", &gate).await.map_err(|error| error.root_cause().to_string())
            }
            _ => Err("it needs a Secret".into()),
        };
        let (reason, message) = match answer {
            Ok(warning) => ("UnknownMetric", warning?),
            Err(cause) => {
                ("GateNotChecked", format!("only the operator can look for the metrics of {}: {cause}", gate.query))
            }
        };
        Some(Finding { node: None, pod: None, reason: reason.into(), message })
    });
    futures::future::join_all(checks).await.into_iter().flatten().collect()
}
