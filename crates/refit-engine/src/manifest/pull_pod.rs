//! The pod that pulls images onto a node. It has no privileges, and its containers end at once.

use k8s_openapi::api::core::v1::{Container, PodSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use refit_api::{keys, safe_name};

use super::agent::{pull_policy, resources};
use super::create_pod;
use super::pod::on_node;
use crate::Write;
use crate::cluster::PULL_CONTAINER;
use crate::turn::Scene;

/// It requests nothing, so that it fits on a node that is still full.
const RESOURCES: [&str; 4] = ["0", "100m", "0", "64Mi"];

pub(crate) fn pull_pod(Scene { rollout, settings, node, .. }: &Scene, id: &str, images: &[String]) -> Write {
    let container = |(index, image): (usize, &String)| {
        let package = rollout.packages.iter().find(|package| package.image() == *image);
        let (command, args) = match package {
            Some(_) => (Some(vec!["/bin/sh".into()]), vec!["-c".into(), ":".into()]),
            None => (None, vec!["--version".into()]),
        };
        Container {
            name: format!("{PULL_CONTAINER}{index}"),
            image: Some(image.clone()),
            image_pull_policy: Some(pull_policy(settings, package.is_some_and(|package| package.sha.is_empty()))),
            command,
            args: Some(args),
            resources: Some(resources(RESOURCES.map(String::from))),
            ..Container::default()
        }
    };
    let spec = PodSpec {
        restart_policy: Some("Never".into()),
        containers: images.iter().enumerate().map(container).collect(),
        ..on_node(rollout, settings, node)
    };
    let name = safe_name(63, &[&rollout.name, "pull", &node.name, id]);
    let labels = [(keys::PULLS_FOR.into(), rollout.name.clone()), (keys::RUN.into(), id.into())].into();
    create_pod(rollout, settings, &name, ObjectMeta { labels: Some(labels), ..ObjectMeta::default() }, spec)
}
