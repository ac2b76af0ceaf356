//! Real clients, which trust the gateway only as `sidecar gateway flags` and `sidecar run` have them do.
//!
//! The model providers are mocks, since the real ones cannot be reached.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use sidecar_tests::gateway::{IMAGE, KEY, Model, PLACEHOLDER, World, profile};
use sidecar_tests::{Daemon, Engine, Plan, Run, go_program, installed};

fn config() -> String {
    profile(&format!(
        "inspect = ['api.test', 'git.test', 'pypi.test', 'npm.test', 'openai.test', 'anthropic.test']
         [[profile.secret]]
         placeholder = '{PLACEHOLDER}'
         file = '{{files}}/api.key'
         hosts = ['api.test', 'git.test', 'openai.test', 'anthropic.test']"
    ))
}

/// A container as the guide makes it, whose user is not root.
fn sandbox(world: &World) -> Plan {
    let flags = world.daemon.run(&["gateway", "flags"]).success();
    let plan = world.untrusting("agent").flags(&flags.split(' ').collect::<Vec<_>>());
    plan.flags(&["--user", "me", "--env", &format!("API_KEY={PLACEHOLDER}")])
}

#[track_caller]
fn assert_key_was_put_in(world: &World, path: &str) {
    let bearer = format!("Bearer {KEY}");
    assert_eq!(world.server.request(path).header("authorization"), Some(&*bearer), "{path}");
    world.daemon.wait_for_record(json!({"kind": "request", "path": path, "status": 200}));
}

fn loud_alerts(world: &World) -> Vec<Value> {
    let mut alerts = world.daemon.records(json!({"kind": "alert"}));
    alerts.retain(|alert| alert["level"] != "info");
    alerts
}

#[test]
fn the_ca_is_made_once_with_no_daemon_and_the_bundle_adds_the_hosts_roots() {
    let daemon = Daemon::new();
    let ca = daemon.run(&["gateway", "ca"]).success();
    assert_eq!(ca.matches("-----BEGIN").count(), 1);
    let bundle = daemon.run(&["gateway", "bundle"]).success();
    let roots = fs::read_to_string("/etc/ssl/certs/ca-certificates.crt").unwrap();
    assert!(bundle.ends_with(&ca) && !bundle.contains("PRIVATE"));
    assert_eq!(bundle.matches("BEGIN CERT").count(), roots.matches("BEGIN CERT").count() + 1);

    let elsewhere = daemon.files().join("bundle.crt");
    let flags = daemon.run(&["gateway", "flags", "--bundle", &elsewhere]).success();
    assert!(flags.starts_with(&format!("--volume={elsewhere}:")), "{flags}");
    assert_eq!(fs::read_to_string(elsewhere).unwrap().trim_end(), bundle);
    daemon.run(&["gateway", "flags", "--bundle", &daemon.files().join("a b")]).expect_code(2);
}

#[test]
fn curl_git_pip_npm_node_and_go_work_and_a_client_without_the_ca_is_told_of() {
    let world = World::start(&config());
    let fetch = go_program("tests/gateway/clients/fetch");
    let agent = sandbox(&world).volume(&fetch, "/fetch:ro").start(&["sleep", "900"]);
    let sh = |script: &str| agent.exec(&["bash", "-ec", script]).success();

    for version in ["1.1", "2"] {
        let curl =
            format!("curl -sS --http{version} -w '%{{http_version}}' --oauth2-bearer $API_KEY");
        assert_eq!(sh(&format!("{curl} https://api.test/curl{version}")), format!("ok\n{version}"));
        assert_key_was_put_in(&world, &format!("/curl{version}"));
    }
    assert_eq!(sh("/fetch https://api.test/go"), "HTTP/2.0 200");
    assert_key_was_put_in(&world, "/go");
    let node = "fetch('https://api.test/node', {headers: {authorization: 'Bearer ' + process.env.API_KEY}})
        .then(answer => answer.text()).then(text => process.stdout.write(text))";
    assert_eq!(agent.exec(&["node", "-e", node]).success(), "ok");
    assert_key_was_put_in(&world, "/node");

    // Past 1 MiB, git sends a pack in chunks.
    sh("url=https://me:$API_KEY@git.test/git/work.git
        git clone -q $url first; cd first; head -c 1500000 /dev/urandom >data
        git add data; git -c user.name=me -c user.email=me@git.test commit -qm data
        git push -q origin HEAD:main
        git clone -q $url ../second; cmp data ../second/data");
    let pip = "python3 -m pip install -q --disable-pip-version-check --index-url https://pypi.test/simple --target lib demo
        PYTHONPATH=lib python3 -c 'import demo; print(demo.GREETING)'";
    assert_eq!(sh(pip), "hello from pip");
    let npm = "mkdir app; cd app; echo {} >package.json
        npm install --silent --no-audit --no-update-notifier --registry https://npm.test/npm/ demo
        node -p 'require(\"demo\")'";
    assert_eq!(sh(npm), "hello from npm");
    for domain in ["git.test", "pypi.test", "npm.test"] {
        world.daemon.wait_for_record(json!({"kind": "request", "domain": domain, "status": 200}));
    }
    assert_eq!(loud_alerts(&world), [] as [Value; 0]);
    let audit = world.daemon.run(&["audit", "--json"]).stdout;
    assert!(audit.contains("agent") && !audit.contains("ca-bundle"), "{audit}");

    let curl = ["curl", "-sS", "https://api.test/untrusted"];
    world.untrusting("stranger").run(&curl).expect_code(60);
    let alert = world.daemon.wait_for_record_where("an alert on trust", |record| {
        record["kind"] == "alert"
            && record["sandbox"]["name"] == "stranger"
            && record["level"] != "info"
    });
    assert!(alert.to_string().contains("sidecar gateway flags"), "{alert}");
    assert!(world.server.requests("/untrusted").is_empty());
    assert!(!world.daemon.log_lines().concat().contains(KEY));
}

#[test]
fn strict_python_and_the_providers_own_clients_work_and_their_tokens_are_counted() {
    let world = World::start(&config());
    let usage = Model { tokens_in: 321, tokens_out: 45, tokens_cached: 100, ..Model::default() };
    world.server.set_model(usage);
    let python = installed("clients-python");
    let plan = sandbox(&world).volume(&python.parent().unwrap().to_string_lossy(), "/python:ro");
    let script = include_str!("clients/providers.py");
    let replies = plan.run(&["/python/bin/python3", "-c", script]).success();
    assert_eq!(replies, "Hello there\n".repeat(6) + "ok");

    for model in ["chat", "responses", "messages"] {
        for model in [model.to_owned(), format!("{model}-streamed")] {
            let record = world.daemon.wait_for_record(json!({"kind": "request", "model": model}));
            let counted = ["tokens_in", "tokens_out", "tokens_cached", "estimated"];
            assert_eq!(
                json!(counted.map(|field| &record[field])),
                json!([321, 45, 100, null]),
                "{record}"
            );
        }
    }
    for path in ["/v1/chat/completions", "/v1/responses", "/v1/messages"] {
        assert_key_was_put_in(&world, path);
    }
    assert_eq!(loud_alerts(&world), [] as [Value; 0]);
}

#[test]
fn run_sets_up_trust_in_a_container_and_on_the_host_and_keeps_the_users_own() {
    let world = World::prepare(&config());
    let curl =
        |path: &str| format!("curl -sS --oauth2-bearer {PLACEHOLDER} https://api.test{path}");
    let script = format!("{}; echo $PIP_CERT", curl("/image"));
    let mut run = world.daemon.command(&["run", "--image", IMAGE, "--network", "bridge"]);
    run.args(["-v", "/usr:/usr:ro", "-e", "PIP_CERT=/mine", "--", "sh", "-ec", &script]);
    assert_eq!(run.run().success(), "ok\n/mine");
    assert_key_was_put_in(&world, "/image");

    // The host is the engine's network, with its resolver. `other.test` is not inspected, so it needs the user's roots.
    let resolver =
        world.daemon.files().write("resolv.conf", format!("nameserver {}\n", Engine::GATEWAY));
    let script = format!("{}; curl -sS https://other.test; echo $CURL_CA_BUNDLE", curl("/host"));
    let run = world.daemon.command(&["run", "--user", "nobody", "--", "sh", "-ec", &script]);
    let mut host = world.engine.command(installed("unshare"));
    host.args([
        "--mount",
        "sh",
        "-ec",
        r#"mount --bind "$0" /etc/resolv.conf; umask 077; exec "$@""#,
    ]);
    host.arg(resolver).arg(run.get_program()).args(run.get_args()).env_clear();
    host.envs(run.get_envs().filter_map(|(name, value)| Some((name, value?))));
    host.env("PATH", "/usr/bin:/bin").env("SSL_CERT_FILE", world.server.ca_file());
    let printed = host.run().success();
    let bundle = printed.strip_prefix("ok\nok\n/").unwrap_or_else(|| panic!("{printed}"));
    assert!(!Path::new("/").join(bundle).exists());
    assert_key_was_put_in(&world, "/host");
}

#[test]
fn doctor_names_a_secret_that_cannot_be_read_and_a_capability_that_is_missing() {
    let daemon = Daemon::new().config(
        "[[profile]]\nname = 'agents'\ngateway.inspect = ['api.test']
         secret = [{ placeholder = 'sidecar-test-key', file = '/absent/api.key', hosts = ['api.test'] }]",
    );
    let doctor = daemon.command(&["doctor", "--json"]);
    let mut limited = daemon.files().command(installed("setpriv"));
    limited.arg("--bounding-set=-setuid").arg(doctor.get_program()).args(doctor.get_args());
    limited.envs(doctor.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let report = limited.run().expect_code(1).json();
    for (name, named) in [("gateway", "lacks CAP_SETUID,"), ("secret", "/absent/api.key")] {
        let check = report["checks"].as_array().unwrap().iter().find(|check| check["name"] == name);
        let check = check.unwrap_or_else(|| panic!("{report:#}"));
        assert!(check["verdict"] == "failed" && check.to_string().contains(named), "{check}");
    }
}
