//! Measures the gateway beside a direct connection and mitmproxy: `cargo xtask bench gateway`.
//!
//! One Go client in a container calls one Go server over TLS and HTTP/1.1, along each route in turn. They share the
//! machine with what is measured. The gateway scans and logs each request, and mitmproxy only forwards it.

mod route;

use std::io::{Write, stdout};
use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result};
use serde_json::json;
use sidecar_tests::gateway::{SECRET, World};

use crate::route::Route;

const CONNECTIONS: u32 = 32;
const STREAMS: u32 = 1000;
const UPLOAD_BYTES: usize = 1 << 20;
const CONFIG: &str = "
[[profile]]
name = 'bench'
match = { names = ['watched-*'] }
on_critical = 'none'
gateway = { inspect = ['api.test'], upstream_ca = '{ca}' }
";

/// One figure for each of the direct route, sidecar and mitmproxy.
type Row = [Option<f64>; 3];

fn main() -> Result<()> {
    let mitmdump = env::var("MITMDUMP").context("set MITMDUMP to the path of mitmdump")?;
    let world = World::start(&format!("{CONFIG}{SECRET}"));
    let chat = chat_history()?;
    world.daemon.files().write("bench/small", r#"{"query":"the weather in Oslo","limit":3}"#);
    world.daemon.files().write("bench/chat", &chat);
    let routes =
        [Route::direct(&world), Route::sidecar(&world), Route::mitmproxy(&world, &mitmdump)?];
    let each = |measure: &dyn Fn(&Route) -> Result<Option<f64>>| -> Result<Row> {
        Ok([measure(&routes[0])?, measure(&routes[1])?, measure(&routes[2])?])
    };
    writeln!(stdout(), "{:<44}{:>10}{:>10}{:>10}  target", "", "direct", "sidecar", "mitmproxy")?;

    for (mode, name) in [("keep", "kept-alive"), ("new", "new")] {
        let times =
            each(&|route| Ok(Some(route.post("small", "small", mode, 1, 2)?.median * 1e3)))?;
        let added = times.map(|time| Some(time? - times[0]?));
        print(&format!("median ms on a {name} connection"), times, 2, None)?;
        let target = (mode == "keep").then_some(("under 1", added[1] < Some(1.0)));
        print("  added", [None, added[1], added[2]], 2, target)?;
    }

    let rates = each(&|route| {
        let load = route.post("small", "small", "keep", CONNECTIONS, 4)?;
        Ok(Some(load.requests / load.seconds))
    })?;
    let ratios = rates.map(|rate| Some(rate? / rates[2]?));
    print(&format!("requests a second, {CONNECTIONS} connections"), rates, 0, None)?;
    print("  times mitmproxy's", ratios, 1, Some(("at least 5", ratios[1] >= Some(5.0))))?;

    let upload = |route: &Route| route.post("v1/chat/completions", "chat", "keep", 1, 3);
    let uploads = [upload(&routes[0])?, upload(&routes[1])?, upload(&routes[2])?];
    // The history ends with a key, so this shows that it was scanned to its end.
    world
        .daemon
        .wait_for_record_where("a redacted upload", |record| record["redacted"].is_object());
    let megabytes = |load: &route::Load| load.requests * chat.len() as f64 / 1e6;
    let speeds = uploads.each_ref().map(|load| Some(megabytes(load) / load.seconds));
    let per_core = uploads.each_ref().map(|load| Some(megabytes(load) / load.cpu?));
    print("MB/s of chat histories, 1 MiB each", speeds, 0, None)?;
    print("  CPU seconds", uploads.each_ref().map(|load| load.cpu), 2, None)?;
    print("  MB/s for one core", per_core, 0, Some(("at least 100", per_core[1] >= Some(100.0))))?;

    let events = each(&|route| route.memory_with("events", STREAMS))?;
    // Opening them through mitmproxy too would make the run much longer.
    let sockets = [None, routes[1].memory_with("ws", STREAMS)?, None];
    for (name, memory) in [("event streams", events), ("WebSockets", sockets)] {
        let target = Some(("under 100", memory[1] < Some(100.0)));
        print(&format!("resident MiB with {STREAMS} {name}"), memory, 0, target)?;
    }
    Ok(())
}

fn print(name: &str, row: Row, decimals: usize, target: Option<(&str, bool)>) -> Result<()> {
    let [direct, sidecar, mitmproxy] =
        row.map(|figure| figure.map_or("-".into(), |figure| format!("{figure:.decimals$}")));
    let verdict =
        |(target, is_met)| format!("  {target}: {}", if is_met { "met" } else { "MISSED" });
    let target = target.map(verdict).unwrap_or_default();
    Ok(writeln!(stdout(), "{name:<44}{direct:>10}{sidecar:>10}{mitmproxy:>10}{target}")?)
}

/// A chat in which an agent has read this project's manual and code, and at last a made-up key.
fn chat_history() -> Result<String> {
    let project = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let mut texts = Vec::new();
    for folder in ["docs/guides", "docs/internals", "sidecar/src/daemon", "sidecar/src/sandbox"] {
        let files = fs::read_dir(project.join(folder))?.flatten();
        texts.extend(files.filter_map(|file| fs::read_to_string(file.path()).ok()));
    }
    texts.sort();
    let message = |text: &str| json!({"role": "user", "content": text});
    let mut size = 0;
    let has_room = |text: &&String| {
        size += text.len();
        size < UPLOAD_BYTES
    };
    let mut messages: Vec<_> =
        texts.iter().cycle().take_while(has_room).map(|text| message(text)).collect();
    let key: String = std::iter::repeat_with(fastrand::alphanumeric).take(36).collect();
    messages.push(message(&format!("GITHUB_TOKEN=ghp_{key}")));
    Ok(json!({"model": "bench", "messages": messages}).to_string())
}
