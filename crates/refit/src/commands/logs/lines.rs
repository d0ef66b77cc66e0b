//! Reads a log through the API server.

use futures::AsyncBufReadExt;

use crate::cluster::Cluster;

/// Hands over each line as it arrives. Scripts print any bytes, so those that are not UTF-8 are replaced.
/// Fails with the cause.
pub async fn read(cluster: &Cluster<'_>, path: &str, mut each: impl FnMut(String)) -> Result<(), String> {
    let copy = async {
        let request = http::Request::get(path).body(Vec::new())?;
        let mut log = Box::pin(cluster.api.client.request_stream(request).await?);
        let mut line = Vec::new();
        while log.read_until(b'\n', &mut line).await? > 0 {
            each(String::from_utf8_lossy(&line).trim_end_matches(['\r', '\n']).into());
            line.clear();
        }
        anyhow::Ok(())
    };
    copy.await.map_err(|error| match error.downcast_ref() {
        Some(kube::Error::Api(status)) => status.message.clone(),
        _ => error.to_string(),
    })
}
