//! Secrets are masked, and nothing else is.

use sidecar::model::mask;

fn masked(argv: &[&str]) -> Vec<String> {
    let mut argv: Vec<String> = argv.iter().map(|&word| word.into()).collect();
    mask::arguments(&mut argv);
    argv
}

/// `S3CR` stands where a secret does.
const WITH_SECRETS: &[&[&str]] = &[
    &["tool", "--password", "S3CR", "--verbose"],
    &["tool", "--api-key=S3CR", "-token", "S3CR"],
    &[
        "env",
        "OPENAI_API_KEY=S3CR",
        "PGPASSWORD=S3CR",
        "DB_PASS=S3CR",
        "STRIPE_KEY=S3CR",
        "HOME=/root",
    ],
    &["java", "-Ddb.password=S3CR", "--clientSecret", "S3CR"],
    &["docker", "run", "--env=GH_TOKEN=S3CR", "-p", "80:80", "image"],
    &["docker", "login", "-u", "me", "-p", "S3CR"],
    &["git", "clone", "https://me:S3CR@example.com/a.git", "https://S3CR@example.com/b"],
    &["psql", "postgres://me:S3CR@db:5432/app", "redis://:S3CR@cache"],
    &[
        "curl",
        "https://example.com/v1?q=1&access_token=S3CR&page=2",
        "https://example.com/?key=S3CR#top",
    ],
    &["curl", "https://example.com/o?X-Amz-Signature=S3CR&X-Amz-Expires=60"],
    &[
        "curl",
        "-H",
        "Authorization: Bearer S3CR",
        "-H",
        "x-api-key:S3CR",
        "-H",
        "Cookie: S3CR",
        "-H",
        "Accept: */*",
    ],
    &["curl", "-u", "me:S3CR", "-ume:S3CR", "--user=me:S3CR"],
    &["curl", "-d", r#"{"user": "me", "password": "S3CR", "n": 1}"#],
    &["curl", "https://hooks.slack.com/services/S3CR"],
    &["mysql", "-uroot", "-pS3CR", "app"],
    &["sshpass", "-p", "S3CR", "ssh", "-p", "22", "host"],
    &["npm", "config", "set", "//example.com/:_authToken", "S3CR"],
    &["sh", "-c", "export TOKEN=S3CR; tool --password 'S3CR' && mysql -pS3CR | tee -p log"],
    &["sh", "-c", "TOKEN=S3CR rm -rf /work"],
    &["sh", "-c", "TOKEN=S3CR;reboot"],
    &[
        "sh",
        "-c",
        r#"curl -H "Authorization: Basic S3CR" -u "me:S3CR" -d "{\"token\":\"S3CR\"}" example.com"#,
    ],
    &["python", "-c", "connect(user='me', password='S3CR'); api_key = \"S3CR\""],
    &["python", "-c", r#"os.environ['OPENAI_API_KEY']='S3CR'; env["TOKEN"] = b"S3CR""#],
    &["python", "-c", "os.environ.setdefault('API_KEY', 'S3CR'); token = '''S3CR'''"],
    &["code", "['password' => 'S3CR']", r#"token := "S3CR""#],
    &["isql", "Server=x;Pwd=S3CR;", "DSN=x;UID=a;PWD=S3CR;Port=1", "--pwd=S3CR"],
    &["psql", "-c", "CREATE USER a WITH PASSWORD 'S3CR'", "alter role a password E'S3CR' login"],
    &["sql", "CREATE USER a IDENTIFIED WITH x BY 'S3CR';", "alter user a identified by S3CR;"],
    &["sh", "-c", r"psql -c 'ALTER USER a PASSWORD '\''S3CR'\''' && ls"],
];

#[test]
fn secrets_are_masked_and_the_rest_of_the_command_is_kept() {
    for argv in WITH_SECRETS {
        let expected: Vec<String> = argv.iter().map(|word| word.replace("S3CR", "***")).collect();
        assert_eq!(masked(argv), expected);
        assert_eq!(masked(&expected.iter().map(String::as_str).collect::<Vec<_>>()), expected);
    }
}

#[test]
fn a_secret_with_odd_characters_is_masked_whole() {
    assert_eq!(
        masked(&["x", "--password", "a b;c", "--password=a b;c'd"]),
        ["x", "--password", "***", "--password=***"]
    );
    assert_eq!(masked(&["env", "PASSWORD=a b;c"]), ["env", "PASSWORD=***"]);
    assert_eq!(mask::text(r#"x --token "a \" b" y"#), r#"x --token "***" y"#);
    assert_eq!(mask::text("https://me:p@ss@example.com/a@b"), "https://me:***@example.com/a@b");
}

#[test]
fn a_secret_is_masked_past_the_marks_that_would_end_a_word() {
    for (text, expected) in [
        ("https://u:a/S3CR@h/a@b", "https://u:***@h/a@b"),
        ("redis://:a#b?S3CR@h", "redis://:***@h"),
        ("get(u, auth=('a','S3CR'))", "get(u, auth=***)"),
        ("get(u, auth=Basic('a', 'S3)CR'), n=1)", "get(u, auth=***, n=1)"),
        (r#"{"auth": {"a": ["S3CR"]}, "n": 1}"#, r#"{"auth": ***, "n": 1}"#),
        ("Server=x;Pwd={a;S3CR};Port=1", "Server=x;Pwd=***;Port=1"),
        ("Server=x;Pwd=/S3CR;", "Server=x;Pwd=***;"),
        ("TOKEN=a(b)S3CR ls", "TOKEN=*** ls"),
        ("CREATE USER a PASSWORD 'a''S3CR';", "CREATE USER a PASSWORD '***';"),
    ] {
        assert_eq!(mask::text(text), expected);
    }
}

#[test]
fn well_known_tokens_are_masked_wherever_they_stand() {
    let body = "A1b2C3d4".repeat(5);
    for prefix in ["sk-", "ghp_", "github_pat_", "xoxb-", "hf_", "AKIA", "AIza", "eyJ"] {
        assert_eq!(
            mask::text(&format!("echo {prefix}{body} > x")),
            format!("echo {prefix}*** > x")
        );
    }
    let pem = |body| format!("-----BEGIN {0} KEY-----{body}-----END {0} KEY-----", "PRIVATE");
    assert_eq!(mask::text(&pem("\nabc\n")), pem("***"));
}

#[test]
fn ordinary_arguments_are_untouched() {
    let commands: &[&[&str]] = &[
        &["sort", "--key=2", "--key", "3", "-u", "a:b"],
        &["mkdir", "-p", "/run/secret", "token", "password.txt"],
        &[
            "llm",
            "--max-tokens",
            "100",
            "--tokenizer=bpe",
            "--token-file",
            "/run/t",
            "--bypass",
            "x",
        ],
        &["docker", "run", "-v", "/run/secret:/secret", "-p", "80:80", "auth:latest"],
        &["docker", "login", "--password-stdin", "example.com"],
        &["psql", "--no-password", "app"],
        &["mysql", "-p", "app"],
        &[
            "git",
            "clone",
            "ssh://git@example.com/a",
            "https://example.com:8443/a?page=2",
            "git@example.com:a/b",
        ],
        &["git", "checkout", "3f786850e387550fdab836ed7e6dc881de23001b", "--author=me"],
        &[
            "env",
            "PWD=/work",
            "npm_config_fetch_retry_maxtimeout_ms=1",
            "sk-learn-is-a-fine-name-for-a-folder",
        ],
        &["sh", "-c", "if token == other; then cat /secrets/key; fi"],
        &["sh", "-c", "cd /a;PWD=/some/folder pwd=$(pwd) ls; grep password 'a file'"],
        &["npm", "http://localhost:4873/@scope/a", "http://[::1]:80/a@b", "http://h:$PORT/a@b"],
        &["psql", "-c", "select password from user order by 'a'"],
        &["grep", "-r", "password", "src", "é=ü", ""],
    ];
    for argv in commands {
        assert_eq!(masked(argv), *argv);
    }
}

#[test]
fn any_text_can_be_masked() {
    let parts = [
        "token",
        "=",
        ":",
        "://",
        "@",
        " ",
        "\"",
        "'",
        "\\",
        "é",
        "-p",
        "--password",
        "curl",
        "-u",
        "?",
        "&",
        ";",
        "mysql",
        "Authorization",
        "Bearer",
        "sk-A1b2C3d4A1b2C3d4A1b2",
        "PRIVATE KEY-----",
        "-----END",
        "[",
        "\n",
        "http",
        "(",
        ")",
        "]",
        "/",
        "b",
        ">",
        "PASSWORD ",
        "identified by ",
        "setenv(",
    ];
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..30_000 {
        let mut word = || {
            (0..random.usize(..9)).map(|_| parts[random.usize(..parts.len())]).collect::<String>()
        };
        let argv = [word(), word(), word()];
        for (before, after) in argv.iter().zip(masked(&argv.each_ref().map(String::as_str))) {
            assert!(*before == after || after.contains(mask::MASK), "{before:?} became {after:?}");
        }
    }
}
