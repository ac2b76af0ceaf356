//! The kinds of program, file and command that the default rules tell apart.

use super::automaton::GlobGroup;
use super::glob::{self, Tokens};

/// Tools that send what they are given.
const SENDERS: &str = "curl wget wget2 nc nc.openbsd nc.traditional ncat netcat socat telnet ftp lftp tftp ftpput \
    openssl http https xh ssh";
/// Tools that pick values out of a file.
const FILTERS: &str = "grep egrep fgrep rg ag sed awk gawk mawk cut jq yq xargs envsubst";
/// Tools that take in whole folders.
const BULK: &str = "cp install mv ln rsync scp sftp tar bsdtar cpio zip 7z 7za diff";
/// The other tools that move or remove files without knowing what they are.
const MOVERS: &str = "cat tac nl head tail more less bat batcat strings tr sort uniq rev fold paste tee dd pv iconv \
    base32 base64 basenc uuencode xxd od hexdump \
    gzip pigz bzip2 xz zstd lz4 gpg age split rm rmdir unlink shred find fd fdfind";
/// Multi-call binaries such as busybox count as shells, unless their `comm` says otherwise.
const SHELLS: &str = "sh bash dash ash zsh ksh mksh fish busybox toybox coreutils";
/// Programs whose first argument, after any options, names what is really run.
const INTERPRETERS: &str = "sh bash dash ash zsh ksh mksh fish csh tcsh busybox toybox python python[0-9]* pypy* \
    node nodejs perl perl[0-9]* ruby ruby[0-9]* php php[0-9]* lua lua[0-9]* luajit tclsh* expect Rscript pwsh";
/// Git is recognised by its full path, so that a copy of `rm` named `git` is not trusted.
const GIT: &str = "/bin/git /usr/bin/git /usr/local/bin/git /usr/lib*/git-core/* **/libexec/git-core/* \
    /opt/**/bin/git /nix/store/*/bin/git **/*conda*/**/bin/git **/envs/*/bin/git **/Cellar/git/*/bin/git";

/// No reader of these counts as their client: `.env` files lie anywhere, and only ssh is the client of `.ssh` keys.
const NO_CLIENTS: &str = "**/.env **/.env.* **/.ssh/*";
const IN_HOME: &str = "/root/.* /root/.*/** /home/*/.* /home/*/.*/**";
const REBUILT: &str = "node_modules site-packages dist-packages __pycache__ _cacache .pytest_cache .mypy_cache \
    .ruff_cache *.o *.pyc *.class *.rlib *.rmeta";
const CACHES: &str = ".cache .npm .yarn .pnpm-store pnpm/store .bun/install .cargo/registry .cargo/git pkg/mod \
    .m2/repository .gradle .nuget .composer .gem .conda/pkgs var/cache var/lib/apt";

/// In these, a space stands for itself or for the end of an argument.
const MANAGES_PACKAGES: [&str; 15] = [
    "*npm cache *",
    "*npm-cli.js cache *",
    "*pnpm store prune*",
    "*yarn cache clean*",
    "*pip cache *",
    "*pip3 cache *",
    "*pip install *",
    "*pip3 install *",
    "*pip uninstall *",
    "*pip3 uninstall *",
    "*uv cache *",
    "*uv sync *",
    "*uv venv *",
    "*conda clean *",
    "*go clean *",
];

fn programs(lists: &[&str]) -> Vec<Tokens> {
    let names = lists.iter().flat_map(|list| list.split(' '));
    names.map(|name| glob::path(&format!("**/{name}"))).collect()
}

fn paths(list: &str) -> Vec<Tokens> {
    list.split(' ').map(glob::path).collect()
}

fn below(folders: &str) -> Vec<Tokens> {
    let patterns =
        folders.split(' ').flat_map(|name| [format!("**/{name}"), format!("**/{name}/**")]);
    patterns.map(|pattern| glob::path(&pattern)).collect()
}

fn any(any: Vec<Tokens>) -> GlobGroup {
    GlobGroup { any, ..GlobGroup::default() }
}

/// The groups of [`sidecar_common::kinds::role`], in the order of their bits.
pub fn roles() -> [GlobGroup; 7] {
    [
        programs(&[SENDERS, FILTERS, BULK, MOVERS]),
        programs(&[SENDERS]),
        programs(&[FILTERS]),
        programs(&[SHELLS, "xargs"]),
        programs(&["ssh"]),
        programs(&[BULK]),
        paths(GIT),
    ]
    .map(any)
}

/// The groups of [`sidecar_common::kinds::file_kind`].
pub fn files() -> [GlobGroup; 7] {
    [
        GlobGroup { except: paths(NO_CLIENTS), ..any(paths("/**")) },
        any(paths("**/.netrc")),
        GlobGroup { except: paths("**/.env*"), ..any(paths(IN_HOME)) },
        any(below(REBUILT)),
        any(below(CACHES)),
        any(paths("**/.git")),
        any(paths("**/.ssh/*")),
    ]
}

/// The groups of [`sidecar_common::kinds::command`].
pub fn commands() -> [GlobGroup; 5] {
    let patterns: [&[&str]; 5] = [
        &MANAGES_PACKAGES,
        &["* clean *"],
        &["* --work-tree*"],
        &["*.netrc*"],
        &["* --netrc-file*", "* --key *"],
    ];
    patterns.map(|group| any(group.iter().copied().map(glob::arguments).collect()))
}

/// The one group of [`sidecar_common::policy::Policy::interpreters`].
pub fn interpreters() -> [GlobGroup; 1] {
    [any(paths(INTERPRETERS))]
}
