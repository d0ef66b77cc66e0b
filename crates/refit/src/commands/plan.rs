//! `refit plan`.

use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use refit_api::{Kind, Limit};
use refit_engine::plan::Planner;
use refit_engine::{Resource, Settings, some_of};
use refit_operator::{Seeded, max_unavailable};

use crate::cli::{Global, PlanArgs};
use crate::cluster::Cluster;
use crate::input::manifest::Manifests;
use crate::input::{self, snapshot};
use crate::output::{Format, say};
use crate::view;

fn planner(max_unavailable: Option<Limit>) -> Planner {
    // No real namespace has this name, so the cluster's own package pods are left alone.
    let settings = Settings { namespace: "(plan)".into(), max_unavailable, ..Settings::default() };
    Planner::new(settings, jiff::Timestamp::now())
}

pub async fn run(global: &Global, arguments: &PlanArgs) -> Result<ExitCode> {
    let from_stdin = arguments.files.paths().chain(arguments.snapshot.as_deref()).filter(|path| *path == "-").count();
    ensure!(from_stdin <= 1, "only one file can come from standard input");
    let manifests = Manifests::read(arguments.files.paths());
    ensure!(manifests.errors.is_empty(), "{}", manifests.errors.join("\n"));
    let has_rollout = manifests.objects.iter().any(|(kind, _)| matches!(kind, Kind::Rollout(_)));
    ensure!(has_rollout, "{}: holds no Skyhook or NodeWright", some_of(arguments.files.paths().map(input::name), 3));

    let mut planner = match &arguments.snapshot {
        Some(path) => {
            let mut planner = planner(arguments.max_unavailable);
            snapshot::read(path, |object| planner.add(object)).with_context(|| input::name(path))?;
            planner
        }
        None => {
            let cluster = Cluster::connect(global).await?;
            let mut planner = match arguments.max_unavailable {
                Some(limit) => planner(Some(limit)),
                None => planner(max_unavailable(&cluster.api).await),
            };
            let add = |resource: Resource, json: &str| resource.read(json).map(|object| planner.add(object));
            super::snapshot::list(&cluster, add).await?;
            planner
        }
    };
    for (kind, object) in &manifests.objects {
        planner.add(Resource::Custom(*kind).read(&object.to_string())?);
    }
    let plan = planner.run().map_err(|fault| anyhow!(fault))?;
    if global.output == Format::Html {
        say!("{}", view::page::render(&plan)?);
    } else if !global.output.structured(&plan)? {
        view::plan::lines(&plan, global.verbose || global.output == Format::Wide)
            .iter()
            .for_each(|line| say!("{line}"));
    }
    Ok(ExitCode::from(if plan.blockers.is_empty() { 0 } else { super::BLOCKED }))
}
