//! Kubeconfigs, flags and proxies mean to Refit what they mean to kubectl.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use refit_lab::objects::with;
use refit_lab::{Lab, Parts};
use serde_json::{Value, json};

use crate::support::{REFIT, run};

/// A proxy that tunnels every request to that port of loopback. Returns its address and its count of tunnels.
fn proxy_to(port: u16) -> Result<(String, Arc<AtomicUsize>)> {
    let (listener, tunnels) = (TcpListener::bind("127.0.0.1:0")?, Arc::new(AtomicUsize::new(0)));
    let (address, count) = (listener.local_addr()?.to_string(), tunnels.clone());
    let tunnel = move |mut client: TcpStream| -> std::io::Result<()> {
        BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).for_each(drop);
        count.fetch_add(1, Ordering::SeqCst);
        let server = TcpStream::connect(("127.0.0.1", port))?;
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        for (mut from, mut to) in [(client.try_clone()?, server.try_clone()?), (server, client)] {
            std::thread::spawn(move || std::io::copy(&mut from, &mut to));
        }
        Ok(())
    };
    std::thread::spawn(move || listener.incoming().flatten().try_for_each(tunnel));
    Ok((address, tunnels))
}

#[derive(Debug, PartialEq)]
enum Seen {
    Refused,
    Direct,
    Proxied,
    PluginRuns(usize),
}

#[test]
fn refit_connects_where_and_as_kubectl_does() -> Result<()> {
    let lab = Lab::bare(Parts::ApiServer)?;
    let dir = lab.dir();
    let admin: Value = serde_json::from_slice(&fs::read(dir.join("admin"))?)?;
    let (cluster, token) = (&admin["clusters"][0]["cluster"], &admin["users"][0]["user"]["token"]);
    let port: u16 = cluster["server"].as_str().unwrap().rsplit(':').next().unwrap().parse()?;
    let (proxy, tunnels) = proxy_to(port)?;

    let write = |name: &str, fields: Value| fs::write(dir.join(name), with(admin.clone(), fields).to_string());
    let at = |more: Value| json!({"clusters": [{"name": "lab", "cluster": with(cluster.clone(), more)}]});
    // This address leads to loopback too, but is not exempt from proxies as loopback is.
    let remote = json!({"server": format!("https://0.0.0.0:{port}"), "tls-server-name": "kubernetes"});
    write("remote", at(remote))?;
    write("own-proxy", at(json!({"proxy-url": format!("http://{proxy}")})))?;
    write("relative", at(json!({"certificate-authority": "apiserver.crt"})))?;
    write("wrong-user", json!({"users": [{"name": "lab", "user": {"token": "wrong"}}]}))?;
    write("as-nobody", json!({"users": [{"name": "lab", "user": {"as": "nobody"}}]}))?;
    let blanks = json!({"token": token, "client-certificate-data": "", "client-key-data": "", "as": ""});
    write("blanks", with(at(json!({"tls-server-name": ""})), json!({"users": [{"name": "lab", "user": blanks}]})))?;
    write("no-scheme", at(json!({"server": format!("127.0.0.1:{port}")})))?;
    write("no-context", json!({"current-context": ""}))?;
    fs::write(dir.join("empty"), "")?;
    fs::write(dir.join("garbled"), "{")?;
    let status = json!({"token": token, "expirationTimestamp": "2999-01-01T00:00:00Z"});
    let version = "client.authentication.k8s.io/v1";
    let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": status}).to_string();
    let arguments = json!(["-c", r#"echo >>"$0"; echo "$1""#, dir.join("runs"), credential]);
    let plugin = json!({"apiVersion": version, "command": "sh", "args": arguments, "interactiveMode": "Never"});
    write("plugin", json!({"users": [{"name": "lab", "user": {"exec": plugin}}]}))?;

    let https_proxy = format!("HTTPS_PROXY=http://{proxy}");
    let with_token = format!("--token {}", token.as_str().unwrap());
    let bare = format!("--server https://127.0.0.1:{port} --certificate-authority apiserver.crt {with_token}");
    let table = [
        ("KUBECONFIG=wrong-user".into(), &*with_token, Seen::Direct),
        ("KUBECONFIG=as-nobody".into(), &with_token, Seen::Refused),
        ("KUBECONFIG=blanks".into(), "--context= --server= --token= --kubeconfig=", Seen::Direct),
        ("KUBECONFIG=no-scheme".into(), "", Seen::Refused),
        ("KUBECONFIG=absent:admin".into(), "", Seen::Direct),
        ("KUBECONFIG=empty:no-context:admin".into(), "", Seen::Direct),
        ("KUBECONFIG=admin:wrong-user".into(), "", Seen::Direct),
        ("KUBECONFIG=wrong-user:admin".into(), "", Seen::Refused),
        ("KUBECONFIG=garbled:admin".into(), "", Seen::Refused),
        ("KUBECONFIG=relative".into(), "", Seen::Direct),
        ("KUBECONFIG=admin".into(), "--kubeconfig absent", Seen::Refused),
        ("KUBECONFIG=admin".into(), "--context absent", Seen::Refused),
        ("KUBECONFIG=admin".into(), "--user absent", Seen::Refused),
        ("KUBECONFIG=admin".into(), "--as nobody", Seen::Refused),
        ("KUBECONFIG=no-context".into(), "--context lab", Seen::Direct),
        ("KUBECONFIG=no-context".into(), "--cluster lab --user lab", Seen::Direct),
        ("KUBECONFIG=empty".into(), &bare, Seen::Direct),
        ("KUBECONFIG=plugin".into(), "", Seen::PluginRuns(1)),
        (format!("KUBECONFIG=remote {https_proxy}"), "", Seen::Proxied),
        (format!("KUBECONFIG=remote https_proxy={proxy} NO_PROXY=,other.example,"), "", Seen::Proxied),
        (format!("KUBECONFIG=remote {https_proxy} NO_PROXY=a,0.0.0.0/8"), "", Seen::Direct),
        (format!("KUBECONFIG=remote {https_proxy} no_proxy=0.0.0.0:{port}"), "", Seen::Direct),
        (format!("KUBECONFIG=remote HTTP_PROXY=http://{proxy}"), "", Seen::Direct),
        (format!("KUBECONFIG=admin {https_proxy}"), "", Seen::Direct),
        ("KUBECONFIG=own-proxy NO_PROXY=*".into(), "", Seen::Proxied),
    ];
    let observe = |command: &mut Command, variables: &str, flags: &str| {
        command.current_dir(dir).env_clear().env("PATH", "/usr/bin:/bin").env("HOME", dir);
        command.envs(variables.split(' ').filter_map(|pair| pair.split_once('='))).args(flags.split_whitespace());
        _ = fs::remove_file(dir.join("runs"));
        let (code, text) = run(command, b"");
        let seen = match (code, tunnels.swap(0, Ordering::SeqCst), fs::read(dir.join("runs"))) {
            (0, _, Ok(runs)) => Seen::PluginRuns(runs.len()),
            (0, 0, _) => Seen::Direct,
            (0, ..) => Seen::Proxied,
            (1, ..) => Seen::Refused,
            _ => panic!("exit code {code}: {text}"),
        };
        (seen, text)
    };
    for (variables, flags, expected) in table {
        for command in [lab.kubectl()?.args(["get", "nodes"]), Command::new(REFIT).args(["node", "status"])] {
            let (seen, text) = observe(command, &variables, flags);
            assert_eq!(seen, expected, "{variables} {:?} {flags}\n{text}", command.get_program());
        }
    }
    Ok(())
}
