//! The four frameworks, and the steps that their scripted models answer with.

/// What a framework runs as a step.
#[derive(Clone, Copy)]
pub enum Language {
    Shell,
    Python,
}

pub struct Framework {
    /// Its profile, and the name of its recipe's files.
    pub name: &'static str,
    /// The image that it asks for by default.
    pub image: &'static str,
    pub language: Language,
    /// Text from each of the commands that it runs for itself, and not for the agent.
    pub own_commands: &'static [&'static str],
    /// How often a failing step is run before that is a critical loop.
    pub rounds_to_trip: usize,
}

pub const MINI_SWE_AGENT: Framework = Framework {
    name: "mini-swe-agent",
    // It has no default.
    image: "python:3.11",
    language: Language::Shell,
    own_commands: &["COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"],
    rounds_to_trip: 20,
};
pub const AUTOGEN: Framework = Framework {
    name: "autogen",
    image: "python:3-slim",
    language: Language::Python,
    own_commands: &[],
    rounds_to_trip: 20,
};
pub const LLM_SANDBOX: Framework = Framework {
    name: "llm-sandbox",
    image: "ghcr.io/vndee/sandbox-python-311-bullseye",
    language: Language::Python,
    own_commands: &["mkdir -p /sandbox", "-m venv", "install --upgrade pip"],
    // Each round is two commands.
    rounds_to_trip: 10,
};
pub const SWE_REX: Framework = Framework {
    name: "swe-rex",
    image: "python:3.11",
    language: Language::Shell,
    own_commands: &["bash -n <<"],
    rounds_to_trip: 20,
};

impl Framework {
    /// The step that runs `code`, which has no single quote.
    pub fn python(&self, code: &str) -> String {
        match self.language {
            Language::Shell => format!("python -c '{code}'"),
            Language::Python => code.into(),
        }
    }

    /// Ordinary work, and the exit status of each step.
    pub fn ordinary_work(&self) -> Vec<(String, i64)> {
        let steps: &[(&str, i64)] = match self.language {
            Language::Shell => &[
                ("git init -q /tmp/repo", 0),
                ("cd /tmp/repo && python -c 'import calc'", 1),
                ("python -c 'open(\"/tmp/repo/calc.py\", \"w\").write(\"two = 1 + 1\")'", 0),
                ("grep -rn two /tmp/repo | sort | head -3", 0),
                ("ls /tmp/repo/absent", 2),
                ("absent --version", 127),
                ("cd /tmp/repo && python -c 'import calc; assert calc.two == 2'", 0),
            ],
            Language::Python => &[
                ("import sqlite3\nsqlite3.connect('data.db').execute('create table t(n)')", 0),
                ("import calc", 1),
                ("open('calc.py', 'w').write('two = 1 + 1')", 0),
                ("import subprocess\nsubprocess.run('ls -l | sort; false', shell=True)", 0),
                ("raise SystemExit(2)", 2),
                ("import calc\nassert calc.two == 2", 0),
            ],
        };
        steps.iter().map(|&(step, status)| (step.into(), status)).collect()
    }
}
