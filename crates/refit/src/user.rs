//! Who runs the command, for the rollout's history.

use refit_operator::Api;
use serde_json::json;

/// The name under which the API server knows the user; empty if it does not tell.
pub async fn name(api: &Api) -> String {
    let path = Api::path_of(["authentication.k8s.io", "v1", "selfsubjectreviews"], "");
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    let answer = api.create(&path, &review).await.unwrap_or_default();
    answer["status"]["userInfo"]["username"].as_str().unwrap_or_default().into()
}

/// Where to send a write of a rollout, so that its history can tell the user by the field manager.
pub async fn signed(api: &Api, path: &str) -> String {
    const LONGEST_USER: usize = 120;
    let user = name(api).await;
    let manager = match &user[..user.floor_char_boundary(LONGEST_USER)] {
        "" => "refit".into(),
        user => format!("refit ({user})"),
    };
    Api::query(path, &[("fieldManager", &manager)])
}
