//! Which proxy kubectl would go through.

use std::net::IpAddr;

use anyhow::{Context, Result};
use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;

/// The kubeconfig's `proxy-url` holds whatever the environment says.
pub(super) fn choose(own: Option<String>, server: &Uri) -> Result<Option<Uri>> {
    let name = if server.scheme_str() == Some("http") { "HTTP_PROXY" } else { "HTTPS_PROXY" };
    let from_environment = || variable(name).filter(|_| !is_exempt(server, &variable("NO_PROXY").unwrap_or_default()));
    let Some(proxy) = own.or_else(from_environment) else {
        return Ok(None);
    };
    let url = if proxy.contains("://") { proxy } else { format!("http://{proxy}") };
    // It may hold a password, so it is not shown.
    url.parse().map(Some).with_context(|| format!("proxy-url or {name} is not a URL"))
}

fn variable(name: &str) -> Option<String> {
    [name, &name.to_lowercase()].into_iter().flat_map(std::env::var).find(|value| !value.is_empty())
}

fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    // Go also takes `*.example.com` and `example.com:443`.
    let port = format!(":{}", server.port_u16().unwrap_or(443));
    let entries = no_proxy.split(',').map(str::trim);
    let hosts = entries.map(|entry| entry.trim_end_matches(&port).replacen("*.", ".", 1));
    let hosts: Vec<_> = hosts.collect();
    let matcher = Matcher::builder().all("http://proxy").no(hosts.join(",")).build();
    is_loopback(server.host().unwrap_or_default()) || hosts.contains(&"*".into()) || matcher.intercept(server).is_none()
}

pub fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_proxy_takes_domains_networks_and_ports() {
        let table = [
            ("api.corp.example", "", false),
            ("api.corp.example", ",corp.example,", true),
            ("api.corp.example", "a, *.corp.example", true),
            ("api.corp.example", "api.corp.example:6443", true),
            ("api.corp.example", "api.corp.example:443,rp.example,<local>", false),
            ("10.1.2.3", "10.0.0.0/8", true),
            ("10.1.2.3", "*", true),
            ("[::1]", "", true),
        ];
        for (host, no_proxy, is_exempt) in table {
            let server = format!("https://{host}:6443").parse().unwrap();
            assert_eq!(super::is_exempt(&server, no_proxy), is_exempt, "{host} {no_proxy}");
        }
    }
}
