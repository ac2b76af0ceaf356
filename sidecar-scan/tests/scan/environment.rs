//! Which values of an environment are secrets.

use fastrand::Rng;
use sidecar_scan::secrets_in_environment;

use crate::samples::made;

fn secrets(entry: &str) -> Vec<String> {
    let known = secrets_in_environment(format!("A=b\0{entry}\0").as_bytes());
    known.into_iter().map(|known| String::from_utf8(known.value).unwrap()).collect()
}

#[test]
fn secrets_are_known_by_name_shape_or_place() {
    let entries = [
        "DB_PASSWORD=<hunter2!x>",
        "PGPASSWORD=\"<correct-horse-battery>\"",
        "MY_SECRET=<supersecretvalue>",
        "SECRET_KEY_BASE=<{h64}>",
        "INTERNAL_TOKEN_2=<{l20}>",
        "SIGNING_KEY=</{b42}7=>",
        "S3_KEY=<{b40}>",
        "SERVICE_KEY=<correct-horse-battery>",
        "ANYTHING=<ghp_{a36}>",
        "ANYTHING=<aB3{a37}>",
        "AUTHORIZATION=Bearer <{a24}>",
        "DATABASE_URL=postgres://app:<{a12}>@db/app",
        "SENTRY_DSN=https://<{h32}>@sentry.example/1",
        "CONNECTION=Server=db;Password=<{a12}>;Pooling=true",
    ];
    for entry in entries.map(|entry| made(entry, &mut Rng::with_seed(1))) {
        let secret = entry.split(['<', '>']).nth(1).unwrap();
        assert_eq!(secrets(&entry.replace(['<', '>'], "")), [secret], "{entry}");
    }
    assert_eq!(secrets("URL=redis://:a%40b%2Fc1234@cache"), ["a@b/c1234"]);
}

#[test]
fn public_common_and_short_values_are_not() {
    let entries = "GPG_KEY={U40} PYTHON_SHA256={h64} HOSTNAME={h12} GIT_COMMIT={h40} TOKEN=abc123 \
        PATH=/usr/local/sbin:/usr/local/bin PWD=/home/me/work USE_AUTH=disabled POSTGRES_PASSWORD=postgres \
        GOOGLE_APPLICATION_CREDENTIALS=/run/secrets/gcp.json SSH_AUTH_SOCK=/tmp/ssh-{a10}/agent.1 \
        MAX_TOKENS=10000000 API_KEY=YOUR_API_KEY_HERE TOKEN_URL=https://example.com/token \
        STRIPE_PUBLISHABLE_KEY=pk_live_{a24} MODEL=meta-llama/Llama-3.1-8B-Instruct SESSION_ID={a32} \
        JAVA_VERSION=jdk-21.0.4+7 TOKENIZERS_PARALLELISM=false DB=postgres://postgres:password@db/app \
        SSH_KEY_NAME=deploy-2024 LANG=en_US.UTF-8 no-sign X=feature/JIRA-1234-AddNewLoginFlowV2 \
        X=TestHTTP2ServerPushWithTLS13Enabled OPENAI_PROJECT={a24} X=asst_{a24} GOOGLE_SHEET={a44} \
        S3_KEY=reports/2024/q3-summary.csv JIRA_PROJECT_KEY=PLATFORM2 SONAR_PROJECT_KEY=acme_web-frontend \
        IDEMPOTENCY_KEY={h8}-{h4}-{h4}-{h4}-{h12}";
    for entry in made(entries, &mut Rng::with_seed(1)).split(' ') {
        assert_eq!(secrets(entry), [""; 0], "{entry}");
    }
}

#[test]
fn the_values_are_bounded_and_never_printed() {
    let mut random = Rng::with_seed(1);
    let environ: String = (0..200).map(|_| made("TOKEN={a9000}\0", &mut random)).collect();
    let known = secrets_in_environment(environ.as_bytes());
    assert_eq!((known.len(), known[0].value.len()), (128, 8192));
    assert_eq!(format!("{:?}", known[0]), r#"Known { kind: "environment:TOKEN", .. }"#);
}
