//! `sidecar run`.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use sidecar_core::config::Config;
use sidecar_core::config::units::{Size, Span};

use crate::cli::common::block_on;
use crate::cli::run::{self, Job, Output, Program, Stream, Target, User};
use crate::cli::{Common, Exit, Usage};
use crate::engine::Bind;
use crate::engine::docker::Plan;
use crate::sandbox::Caps;

/// The time limit of a container for which none is given.
const CONTAINER_TIME: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
#[command(
    after_help = "Exits with the command's status, or 125 if it was contained or ran out of time."
)]
pub struct Args {
    /// The config's profile to run it under [default: the one that matches, or the only one]
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// Run it in a throw-away container of this image, with no network, a read-only root and limits
    #[arg(long)]
    image: Option<String>,
    /// The account to run it as on the host, by name or number [default: whoever called sudo]
    #[arg(long, short, conflicts_with = "image", value_name = "USER[:GROUP]", value_parser = User::find)]
    user: Option<User>,
    /// The memory that the kernel holds it to [default in a container: 512MiB]
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
    /// The processes and threads that the kernel holds it to [default in a container: 256]
    #[arg(long, value_name = "COUNT", alias = "pids", value_parser = clap::value_parser!(u64).range(1..))]
    tasks: Option<u64>,
    /// Kill it after this long [default in a container: 5m]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Span>,
    /// The CPUs' worth of time that the container gets [default: 1]
    #[arg(long, requires = "image", value_name = "COUNT", value_parser = cpus)]
    cpus: Option<f64>,
    /// Join the container to this network of the engine's
    #[arg(long, requires = "image", value_name = "NAME")]
    network: Option<String>,
    /// Set a variable in the container
    #[arg(long, short, requires = "image", value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// Mount a host path in the container
    #[arg(long, short, requires = "image", value_name = "HOST:INSIDE[:ro]", value_parser = bind)]
    volume: Vec<Bind>,
    /// Deny and stop nothing; only log what would have been done
    #[arg(long)]
    dry_run: bool,
    /// Be another run's watchdog, for this cgroup or container
    #[arg(long, hide = true)]
    watchdog: Option<PathBuf>,
    /// The program and its arguments
    #[arg(required_unless_present_any = ["image", "watchdog"], trailing_var_arg = true)]
    command: Vec<String>,
}

fn cpus(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|cpus| (0.01..=4096.0).contains(cpus))
        .ok_or("give a number of CPUs from 0.01 up, such as 1.5")
}

fn bind(text: &str) -> Result<Bind, String> {
    let (source, destination, writable) = match text.split(':').collect::<Vec<_>>()[..] {
        [source, destination] | [source, destination, "rw"] => (source, destination, true),
        [source, destination, "ro"] => (source, destination, false),
        _ => return Err("write it as HOST:INSIDE, or HOST:INSIDE:ro".into()),
    };
    let source = Path::new(source).canonicalize().map_err(|error| format!("{source}: {error}"))?;
    Ok(Bind { source, destination: destination.into(), writable })
}

pub fn run(args: Args, common: &Common) -> anyhow::Result<Exit> {
    if let Some(sandbox) = &args.watchdog {
        return run::watchdog(sandbox).map(|()| Exit::DONE);
    }
    // Nothing below prints by itself, not even an error: that could block for ever.
    let output = Rc::new(Output::start()?);
    block_on(async {
        let result = start(args, common, &output).await;
        let exit =
            result.unwrap_or_else(|error| crate::cli::report(&error, |line| output.message(line)));
        output.finish().await;
        Ok(if exit.0 == 0 && output.has_failed() { Exit(1) } else { exit })
    })
}

async fn start(args: Args, common: &Common, output: &Rc<Output>) -> anyhow::Result<Exit> {
    let config = common.read_config()?;
    config.warnings.iter().for_each(|warning| output.warn(&warning.to_string()));
    let job = job(args, &config, common.json)?;
    let ending = run::run(job, config, &common.state_dir, output).await;
    if common.json {
        let result = match &ending {
            Ok(ending) => serde_json::to_string(ending)?,
            Err(error) => serde_json::json!({ "error": format!("{error:#}") }).to_string(),
        };
        output.write(Stream::Stdout, (result + "\n").into());
    }
    Ok(Exit(ending?.exit_code))
}

fn job(args: Args, config: &Config, capture: bool) -> Result<Job, Usage> {
    if let Some(name) =
        args.profile.as_ref().filter(|name| config.profile(name).is_none() && *name != "default")
    {
        let known: Vec<&str> =
            config.profiles.iter().map(|profile| profile.name.as_str()).collect();
        let fix = if known.is_empty() {
            "name its config with --config".into()
        } else {
            format!("the config has {}", known.join(", "))
        };
        return Err(Usage(format!("there is no profile called {name:?}; {fix}")));
    }
    let (memory, timeout) = (args.memory.map(|size| size.0), args.timeout.map(|span| span.0));
    let (place, timeout) = match args.image {
        Some(image) => {
            let usual = Plan::new(image, args.command);
            let (memory, cpus, tasks) = (
                memory.unwrap_or(usual.memory),
                args.cpus.unwrap_or(usual.cpus),
                args.tasks.unwrap_or(usual.tasks),
            );
            let plan = Plan {
                memory,
                cpus,
                tasks,
                network: args.network,
                env: args.env,
                binds: args.volume,
                ..usual
            };
            (Target::Container(plan), timeout.or(Some(CONTAINER_TIME)))
        }
        None => {
            let user = args.user.map_or_else(User::caller, |user| Ok(Some(user))).map_err(Usage)?;
            let caps = Caps { memory, tasks: args.tasks };
            (Target::Cgroup(Program { command: args.command, caps, user, trust: None }), timeout)
        }
    };
    Ok(Job { place, profile: args.profile, timeout, dry_run: args.dry_run, capture })
}
