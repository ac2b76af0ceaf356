//! Secrets are masked, and nothing else is.

use sidecar_core::model::mask;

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
    &["git", "config", "--global", "github.token", "S3CR"],
    &["sh", "-c", "git -C a config sendemail.smtpPassword 'S3CR' && git config user.name me"],
    &["sh", "-c", "yarn config set npmAuthToken S3CR; git config credential.helper store"],
    &["aws", "configure", "set", "aws_session_token", "S3CR", "--profile", "ci"],
    &["gh", "secret", "set", "NAME", "--body", "S3CR", "--repo", "a/b"],
    &["sh", "-c", "gh secret set A -b 'S3CR'; gh secret set B --body=S3CR; gh pr create --body hi"],
    &["az", "keyvault", "secret", "set", "--name", "db", "--value", "S3CR"],
    &["aws", "secretsmanager", "create-secret", "--secret-string", "S3CR"],
    &["redis-server", "--requirepass", "S3CR"],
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

/// Scripts, in which `S3CR` stands where a secret does.
const SCRIPTS: &[&str] = &[
    "echo 'machine example.com login me password S3CR' > /tmp/n",
    "echo machine ci login me password S3CR >> ~/.netrc && ls",
    r"printf 'machine a.com\nlogin me\npassword S3CR\ndefault login x password S3CR\n' > f",
    r"printf 'machine %s login %s password S3CR\n' a.com me > f",
    "cat > ~/.netrc <<EOF\nmachine a.com\n  login me\n  password S3CR\nEOF\nchmod 600 ~/.netrc",
    "echo '  password S3CR' >> $HOME/.netrc",
    "echo 'machine a.com password \"S3CR\" login me' | tee n",
    "echo db.example.com:5432:app:me:S3CR > p; psql",
    "echo '*:*:*:postgres:S3CR' >> p",
    "echo \"$PGHOST:$PGPORT:$PGDATABASE:$PGUSER:S3CR\" >> p",
    "cat <<'EOF' | sudo tee /root/.pgpass\ndb:543:1st:me:S3CR\ndb:5432:*:you:S3CR\nEOF",
    "echo '<server><username>me</username><password>S3CR</password></server>' > settings.xml",
    "cat > a.xml <<E\n<w:Password Type=\"t\">\n  S3CR\n</w:Password>\n<apiKey><![CDATA[S3CR]]></apiKey>\nE",
    "echo '<credentials><user>me</user><passphrase>S3CR",
    r#"echo '<add key="ClearTextPassword" value="S3CR" /><add key="Username" value="me" />'"#,
    "echo '<name>fs.s3a.secret.key</name><value>S3CR</value><name>a</name><value>b</value>'",
    r#"echo '<entry key="db.password">S3CR</entry>'"#,
    "kubectl apply -f - <<EOF\nenv:\n- name: MODE\n  value: fast\n- name: DB_PASSWORD\n  value: S3CR\n- name: API_KEY\n  value: \"S3CR\"\n- name: N\n  value: 1\nEOF",
    "cat <<EOF\n- value: S3CR\n  name: GH_TOKEN\n- name: TOKEN\n  value: |\n    S3CR\n- name: N\n  value: 1\nEOF",
    r"printf -- '- name: DB_PASSWORD\n  value: S3CR\n- name: N\n  value: 1\n'",
    r#"echo '[{"name":"N","value":"1"},{"name":"DB_PASS","value":"S3CR"},{"value":"S3CR","name":"TOKEN"}]'"#,
    "cat > c.yml <<EOF\ndb:\n  password: S3CR\n  secret: >-\n    S3CR\n  port: 1\nEOF",
    "kubectl apply -f - <<EOF\nkind: Secret\nstringData:\n  db: S3CR\ntype: Opaque\n---\nkind: ConfigMap\ndata:\n  db: app\nEOF",
    "aws cloudformation deploy ParameterKey=DBPassword,ParameterValue=S3CR",
    "aws ssm put-parameter --name /prod/db/password --type SecureString --value S3CR",
    "echo S3CR | docker login -u me --password-stdin example.com",
    "echo ready; echo -n 'S3CR'|helm registry login r --password-stdin 2>&1 | tee log; echo done",
    r#"printf '%s\n' "S3CR" | base64 -d | podman login --password-stdin r"#,
    "docker login --password-stdin r <<< 'S3CR'",
    "docker login --password-stdin r <<-EOF && echo in\nS3CR\n\tEOF\necho done",
    "cat <<EOF |\nS3CR\nEOF\ngh auth login --with-token",
    "echo S3CR | gpg --batch --passphrase-fd 0 -d a.gpg",
    "echo S3CR | sudo -S apt-get update",
    "(echo S3CR; echo S3CR) | passwd me",
    "{ echo S3CR; echo S3CR; } | sudo smbpasswd -s -a me",
    "useradd me && echo 'me:S3CR' | sudo /usr/sbin/chpasswd",
    r"printf 'a:S3CR\nb:S3CR\n' | chpasswd",
    "printf '%s:%s' me S3CR | chpasswd",
    "chpasswd <<EOF\na:S3CR\nb:S3CR\nEOF",
    "cat > Dockerfile <<EOF\nFROM a\nRUN echo root:S3CR | chpasswd\nEOF",
    r#"ssh host "echo 'me:S3CR' | chpasswd""#,
    r#"out=$(echo S3CR | kinit me); python3 -c 'os.system("echo S3CR | gh secret set A")'"#,
    "echo S3CR > /run/secrets/db_password",
    "htpasswd -bc users me S3CR; htpasswd -nbB -C 9 me S3CR; useradd -p S3CR me",
];

#[test]
fn secrets_in_pipes_and_in_the_files_that_a_script_writes_are_masked() {
    let wrong: Vec<_> = SCRIPTS
        .iter()
        .map(|script| (masked(&["sh", "-c", script]).remove(2), script.replace("S3CR", "***")))
        .filter(|(shown, expected)| shown != expected || mask::text(expected) != *expected)
        .collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
    for argv in [
        &["echo", "machine", "a.com", "login", "me", "password", "S3CR"][..],
        &["echo", "localhost:5432:app:me:S3CR"],
        &["az", "keyvault", "secret", "set", "--name", "db-password", "--value", "S3CR"],
    ] {
        assert_eq!(masked(argv).join(" "), argv.join(" ").replace("S3CR", "***"));
    }
}

#[test]
fn a_piped_or_written_secret_is_masked_whole_whatever_it_holds() {
    for script in [
        r#"echo 'S3CR "|;S3CR' | docker login --password-stdin"#,
        r#"echo S3CR\ 'é'"S3CR" S3CR | docker login --password-stdin"#,
        "echo '$S3CR' | docker login --password-stdin",
        r"echo 'me:S3CR:S3CR\nS3CR S3CR' | chpasswd",
        r"echo 'db:5432:app:me:S3CR\:S3CR S3CR' > p",
        r"printf 'machine a login %s password %s\n' me S3CR > .netrc",
        "echo '<password>S3CR &amp; >S3CR</password>'",
        "cat <<E\n- name: PASSWORD\n  value: S3CR S3CR;S3CR\nE",
        "cat <<E\nsecret: |\n  S3CR\n  S3CR\nE",
        "chpasswd <<EOF\nme:S3CR",
        "echo 'me:$S3CR' | chpasswd",
        "echo S3CR | sudo -u me -p '' -S id",
    ] {
        assert!(!mask::text(script).contains("S3CR"), "{}", mask::text(script));
    }
}

#[test]
fn ordinary_scripts_are_untouched() {
    for script in [
        "echo hello | grep passwd; echo a:b | cut -d: -f2 > out",
        "echo 'evil:x:0:0::/:/bin/sh' | sudo tee -a /etc/passwd; echo a:x:1000:1000:a:/h >> /etc/passwd",
        "echo \"$TOKEN\" | docker login --password-stdin r; cat key | gh auth login --with-token",
        "aws ecr get-login-password --region eu | docker login --password-stdin r",
        "echo \"$(cat key)\" | docker login --password-stdin r; echo \"me:$PW\" | chpasswd",
        "echo start || passwd me; echo next && chpasswd < users; echo y | sudo pacman -S vim",
        "echo 'id; ls' | su - me; echo 'rm -rf /' | sudo sh",
        "git commit -m 'state machine and password reset with the default login form'",
        "grep password ~/.netrc > found; echo 'usage: login <user> <password> [host]'",
        "echo '<password/><token></token><auth><kind>ldap</kind></auth>' | xmllint -",
        "ping 2001:4860:abcd:ef01:1:2:3:4; ip link set address 00:11:22:33:44:55; date -d 1:2:3:4:5",
        "ssh -L 127.0.0.1:8080:db:5432 h; mvn -Da=org.a:b:jar:1:compile; PATH=$A:$B:$C:$D:$E",
        "cat <<E\n- name: TOKEN\n  valueFrom:\n    secretKeyRef:\n      name: a\n      key: token\n- name: MAX_TOKENS\n  value: 5\nE",
        r#"echo '[{"name":"token"},{"value":"kept"}]'; htpasswd -c users me; ls -l a"#,
        "cat > token.py <<E\nprint(1)\nE\necho no token here > token",
    ] {
        assert_eq!(mask::text(script), script);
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
    let in_scripts = "echo ,printf ,%s,|, | chpasswd, --password-stdin ,<<,<<<,E,\\n,$(,`,{ ,},#,2>, > .netrc,\
        password ,machine a.b ,h:5432:d:u:,<password>,</,<![CDATA[,name: TOKEN,value: ,value,key=,kind: Secret\ndata:\n ,htpasswd -b ";
    let parts: Vec<&str> = parts.into_iter().chain(in_scripts.split(',')).collect();
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..30_000 {
        let mut word = || {
            (0..random.usize(..14)).map(|_| parts[random.usize(..parts.len())]).collect::<String>()
        };
        let argv = [word(), word(), word()];
        for (before, after) in argv.iter().zip(masked(&argv.each_ref().map(String::as_str))) {
            assert!(*before == after || after.contains(mask::MASK), "{before:?} became {after:?}");
        }
    }
}
