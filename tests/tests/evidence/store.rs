//! A private SeaweedFS on loopback, with curl as a client that is not ours.

use std::process::Command;

use serde_json::json;
use sidecar_tests::{Process, Run, Scratch, free_port, wait_until};

const ID: &str = "archivist";
const SECRET: &str = "not/a+real=secret";

pub struct Store {
    server: Option<Process>,
    ports: Vec<(&'static str, u16)>,
    pub files: Scratch,
}

impl Store {
    /// One that is not started yet.
    pub fn new() -> Self {
        let files = Scratch::new();
        let credentials = json!([{ "accessKey": ID, "secretKey": SECRET }]);
        let identity = json!({ "name": ID, "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"] });
        files.write("s3.json", json!({ "identities": [identity] }).to_string());
        files.write(
            "credentials",
            format!("[default]\naws_access_key_id = {ID}\naws_secret_access_key = {SECRET}\n"),
        );
        files.write("data/.keep", "");
        let certificate = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout tls.key -out tls.pem \
            -subj /CN=store -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";
        Command::new("openssl")
            .args(certificate.split_whitespace())
            .current_dir(files.path())
            .run()
            .success();
        let flags = "s3.port.https s3.port s3.port.grpc master.port master.port.grpc volume.port volume.port.grpc \
            filer.port filer.port.grpc";
        Self {
            server: None,
            ports: flags.split_whitespace().map(|flag| (flag, free_port())).collect(),
            files,
        }
    }

    pub fn start(&mut self) {
        let flags = "server -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.electionTimeout=1s -dir=data \
            -master.volumeSizeLimitMB=16 -volume.max=64 -volume.minFreeSpace=0 -filer.localSocket=filer.sock \
            -s3 -s3.config=s3.json -s3.port.iceberg=0 -s3.localSocket=s3.sock -s3.key.file=tls.key -s3.cert.file=tls.pem";
        let mut weed = self.files.command("weed");
        weed.args(flags.split_whitespace())
            .args(self.ports.iter().map(|(flag, port)| format!("-{flag}={port}")));
        let mut server = weed.current_dir(self.files.path()).start();
        wait_until("SeaweedFS to answer", || {
            assert!(server.is_running(), "{}", server.stderr());
            self.request("GET", "", &[]).0 == 200
        });
        self.server = Some(server);
    }

    /// Makes it hang, or lets it go on.
    pub fn freeze(&mut self, frozen: bool) {
        self.server.as_mut().unwrap().signal(if frozen { libc::SIGSTOP } else { libc::SIGCONT });
    }

    fn url(&self, path: &str) -> String {
        format!("https://127.0.0.1:{}/{path}", self.ports[0].1)
    }

    /// A `[log]` table that archives to `path`, with `more` keys in `[log.archive]`.
    pub fn table(&self, path: &str, more: &str) -> String {
        let (url, credentials, ca) =
            (self.url(path), self.files.join("credentials"), self.files.join("tls.pem"));
        format!(
            "segment_size = '8k'\n[archive]\nurl = '{url}'\ncredentials_file = '{credentials}'\nca_file = '{ca}'\nevery = '200ms'\n{more}"
        )
    }

    /// The status of a signed request, and its body.
    pub fn request(&self, method: &str, path: &str, more: &[&str]) -> (u16, String) {
        let mut curl = Command::new("curl");
        curl.args([
            "--silent",
            "--noproxy",
            "*",
            "--max-time",
            "20",
            "--write-out",
            "%{http_code}",
        ]);
        curl.args(["--cacert", &self.files.join("tls.pem"), "--aws-sigv4", "aws:amz:us-east-1:s3"]);
        curl.args([
            "--user",
            &format!("{ID}:{SECRET}"),
            "--header",
            "x-amz-content-sha256: UNSIGNED-PAYLOAD",
        ]);
        let mut body = curl.args(["--request", method, &self.url(path)]).args(more).run().stdout;
        (body.split_off(body.len() - 3).parse().unwrap(), body)
    }

    /// The keys in `bucket`.
    pub fn keys(&self, bucket: &str) -> Vec<String> {
        let (_, listing) = self.request("GET", bucket, &[]);
        listing.split("<Key>").skip(1).map(|rest| rest.split('<').next().unwrap().into()).collect()
    }
}
