//! `node list`, `node status` and `package status`, which read node annotations alone.

use anyhow::Result;
use refit_api::{Entry, Flavor, NodeKey, NodeState, Stage, State};
use refit_placement::Node;
use serde::Serialize;

use crate::annotations::{annotation, rollouts_on};
use crate::cli::OnNodes;
use crate::cluster::Cluster;
use crate::output::{Format, say, table};
use crate::patterns::Patterns;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary {
    node_name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    skyhook_name: Option<String>,
    status: String,
    packages_complete: usize,
    packages_total: usize,
}

impl Summary {
    fn new(node: &Node, rollout: &str, state: &NodeState) -> Self {
        let has = |wanted| state.entries().any(|entry| entry.state == wanted);
        // An entry that is complete at `apply` still has stages to go.
        let rests = |entry: &&Entry| {
            entry.state == State::Complete && matches!(entry.stage, Stage::Config | Stage::PostInterrupt)
        };
        let complete = state.entries().filter(rests).count();
        let derived = match () {
            () if has(State::Erroring) => "erroring",
            () if state.0.is_empty() => "unknown",
            () if complete == state.0.len() => "complete",
            () => "in_progress",
        };
        Self {
            node_name: node.name.clone(),
            skyhook_name: None,
            status: annotation(node, NodeKey::Status, rollout).map_or(derived.into(), |(_, status)| status.clone()),
            packages_complete: complete,
            packages_total: state.0.len(),
        }
    }

    fn packages(&self) -> String {
        format!("{}/{}", self.packages_complete, self.packages_total)
    }
}

fn details(entry: &Entry) -> [String; 6] {
    let Entry { name, version, stage, state, restarts, image, .. } = entry;
    [name.clone(), version.clone(), stage.to_string(), state.to_string(), restarts.to_string(), image.clone()]
}

pub async fn list(cluster: &Cluster<'_>, rollout: &str) -> Result<()> {
    #[derive(Serialize)]
    struct Row {
        #[serde(flatten)]
        summary: Summary,
        restarts: u32,
    }
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct List<'a> {
        skyhook_name: &'a str,
        nodes: &'a [Row],
    }
    let nodes = cluster.all_nodes().await?;
    let row = |node| {
        let state = cluster.state(node, rollout)?;
        Some(Row {
            summary: Summary::new(node, rollout, &state),
            restarts: state.entries().map(|entry| entry.restarts).sum(),
        })
    };
    let rows: Vec<_> = nodes.iter().filter_map(row).collect();
    if cluster.global.output.structured(&List { skyhook_name: rollout, nodes: &rows })? {
        return Ok(());
    }
    if rows.is_empty() {
        say!("No nodes found for {rollout:?}");
        cluster.rollout(rollout).await.err().into_iter().for_each(|error| eprintln!("warning: {error}"));
        return Ok(());
    }
    let [complete, erroring] =
        ["complete", "erroring"].map(|status| rows.iter().filter(|row| row.summary.status == status).count());
    say!("{}: {rollout}", cluster.global.persona.0.unwrap_or_default().kind());
    say!(
        "Summary: {} nodes ({complete} complete, {erroring} erroring, {} in progress)\n",
        rows.len(),
        rows.len() - complete - erroring
    );
    let cells = rows.iter().map(|Row { summary, restarts }| {
        vec![
            summary.node_name.clone(),
            summary.status.replace("erroring", "ERRORING"),
            summary.packages(),
            restarts.to_string(),
        ]
    });
    table(
        &["NODE", "STATUS", "PACKAGES", "RESTARTS"][..if cluster.global.output == Format::Wide { 4 } else { 3 }],
        cells,
    );
    Ok(())
}

/// What NodeWright's plugin adds to `node status`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct NodeFacts {
    cordoned: bool,
    runtime_required_cordon: bool,
    node_status: String,
    bootstrapped: String,
    bootstrapped_at: String,
}

impl NodeFacts {
    const HEADINGS: [&str; 5] =
        ["CORDONED", "RUNTIME-REQUIRED-CORDON", "NODE-STATUS", "BOOTSTRAPPED", "BOOTSTRAPPED-AT"];

    fn new(node: &Node) -> Self {
        let key = |suffix| Flavor::NodeWright.key(suffix);
        let label = |suffix| node.labels.get(&key(suffix)).map_or("unknown".into(), String::clone);
        Self {
            cordoned: node.unschedulable,
            runtime_required_cordon: node.annotations.contains_key(&key("runtimeRequiredCordon")),
            node_status: label("status"),
            bootstrapped: label("bootstrapped"),
            bootstrapped_at: node.annotations.get(&key("bootstrappedAt")).cloned().unwrap_or_default(),
        }
    }

    fn cells(&self) -> [String; 5] {
        let Self { cordoned, runtime_required_cordon, node_status, bootstrapped, bootstrapped_at } = self;
        [
            cordoned.to_string(),
            runtime_required_cordon.to_string(),
            node_status.clone(),
            bootstrapped.clone(),
            bootstrapped_at.clone(),
        ]
    }
}

pub async fn status(cluster: &Cluster<'_>, patterns: &[String], only: Option<&str>) -> Result<()> {
    #[derive(Serialize)]
    struct Package<'a> {
        name: &'a str,
        version: &'a str,
        stage: Stage,
        state: State,
        restarts: u32,
        image: &'a str,
    }
    #[derive(Serialize)]
    struct Row {
        #[serde(flatten)]
        summary: Summary,
        #[serde(serialize_with = "packages")]
        packages: NodeState,
        #[serde(flatten)]
        facts: Option<NodeFacts>,
    }
    fn packages<S: serde::Serializer>(state: &NodeState, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(state.entries().map(|Entry { name, version, stage, state, restarts, image, .. }| Package {
            name,
            version,
            stage: *stage,
            state: *state,
            restarts: *restarts,
            image,
        }))
    }
    let with_facts = cluster.global.persona.0 == Some(Flavor::NodeWright);
    let mut rows = Vec::new();
    for node in cluster.nodes(&Patterns::new(patterns)?, None).await? {
        for rollout in
            rollouts_on(&node, NodeKey::NodeState).into_iter().filter(|name| only.is_none_or(|only| only == *name))
        {
            let Some(state) = cluster.state(&node, rollout) else { continue };
            let summary = Summary { skyhook_name: Some(rollout.into()), ..Summary::new(&node, rollout, &state) };
            rows.push(Row { summary, packages: state, facts: with_facts.then(|| NodeFacts::new(&node)) });
        }
    }
    if cluster.global.output.structured(&rows)? {
        return Ok(());
    }
    if rows.is_empty() {
        say!("No nodes with rollout state found");
        return Ok(());
    }
    let cells = |row: &Row, middle: &[String]| {
        let first = [row.summary.node_name.clone(), row.summary.skyhook_name.clone().unwrap_or_default()];
        first.into_iter().chain(middle.iter().cloned()).chain(row.facts.iter().flat_map(NodeFacts::cells)).collect()
    };
    let facts = |count| &NodeFacts::HEADINGS[..if with_facts { count } else { 0 }];
    if cluster.global.output == Format::Wide {
        let headings = ["NODE", "SKYHOOK", "PACKAGE", "VERSION", "STAGE", "STATE", "RESTARTS", "IMAGE"];
        table(
            &[&headings, facts(5)].concat(),
            rows.iter().flat_map(|row| row.packages.entries().map(|entry| cells(row, &details(entry)))),
        );
    } else {
        let headings = ["NODE", "SKYHOOK", "STATUS", "PACKAGES"];
        table(
            &[&headings, facts(4)].concat(),
            rows.iter().map(|row| cells(row, &[row.summary.status.clone(), row.summary.packages()])),
        );
    }
    Ok(())
}

pub async fn package_status(cluster: &Cluster<'_>, target: &OnNodes) -> Result<()> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Row {
        #[serde(flatten)]
        entry: Entry,
        node_name: String,
    }
    let (name, patterns) = (&target.of.rollout, Patterns::new(&target.nodes)?);
    let rollout = cluster.rollout(name).await?;
    let mut rows = Vec::new();
    for node in cluster.nodes(&patterns, None).await? {
        let entries = cluster.state(&node, name).unwrap_or_default().0.into_values();
        rows.extend(
            entries
                .filter(|entry| entry.name == target.package)
                .map(|entry| Row { entry, node_name: node.name.clone() }),
        );
    }
    if cluster.global.output.structured(&rows)? {
        return Ok(());
    }
    let packages: Vec<_> =
        rollout.spec.packages.iter().map(|(name, package)| format!("{name}:{}", package.version)).collect();
    say!("{}: {name}\nPackages: {}\n", rollout.flavor.kind(), packages.join(", "));
    let headings = ["NODE", "PACKAGE", "VERSION", "STAGE", "STATE", "RESTARTS", "IMAGE"];
    let cells = rows.iter().map(|row| [row.node_name.clone()].into_iter().chain(details(&row.entry)).collect());
    match rows.len() {
        0 => say!("No node has package {:?}", target.package),
        _ => table(&headings[..if cluster.global.output == Format::Wide { 7 } else { 5 }], cells),
    }
    Ok(())
}
