//! Fuzz targets for the parsers that we wrote. `cargo xtask fuzz` runs them, and `docs/internals/fuzzing.md` has the method.

mod btf;
mod cgroups;
mod dns;
mod event;
mod libfuzzer;
mod log;
mod usage;

use std::path::Path;
use std::process::ExitCode;
use std::{env, fs, io};

/// A parser under test.
struct Target {
    name: &'static str,
    /// Panics if the parser does wrong by the input. Says whether the parser took it.
    check: fn(&[u8]) -> bool,
    /// Valid inputs to start from.
    seeds: fn() -> Vec<Vec<u8>>,
}

const TARGETS: [Target; 6] = [
    Target { name: "btf", check: btf::check, seeds: btf::seeds },
    Target { name: "cgroups", check: cgroups::check, seeds: cgroups::seeds },
    Target { name: "dns", check: dns::check, seeds: dns::seeds },
    Target { name: "event", check: event::check, seeds: event::seeds },
    Target { name: "log", check: log::check, seeds: log::seeds },
    Target { name: "usage", check: usage::check, seeds: usage::seeds },
];

fn sow(target: &Target, corpus: &Path) -> io::Result<()> {
    fs::create_dir_all(corpus)?;
    let mut seeds = (target.seeds)().into_iter().enumerate();
    seeds.try_for_each(|(number, seed)| fs::write(corpus.join(format!("seed-{number}")), seed))
}

fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().collect();
    let named = |name: &String| TARGETS.iter().find(|target| target.name == name);
    let (Some(target), Some(corpus)) = (arguments.get(1).and_then(named), arguments.get(2)) else {
        eprintln!("usage: sidecar-fuzz TARGET CORPUS [FLAG]...; `cargo xtask fuzz` runs this");
        return ExitCode::from(2);
    };
    let ran = sow(target, corpus.as_ref());
    match ran.and_then(|()| libfuzzer::run(target.check, &arguments[0], &arguments[2..])) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_seed_is_taken_and_holds_up_when_cut_short() {
        for Target { name, check, seeds } in TARGETS {
            for (number, seed) in seeds().iter().enumerate() {
                assert!(check(seed), "{name} does not take its seed {number}");
                (0..8).for_each(|eighths| _ = check(&seed[..seed.len() * eighths / 8]));
            }
        }
    }

    #[test]
    fn every_finding_is_mended() {
        let folder = env::var("CARGO_MANIFEST_DIR").unwrap() + "/findings";
        for file in fs::read_dir(folder).unwrap().map(|file| file.unwrap().path()) {
            let name = file.file_name().unwrap().to_str().unwrap();
            let target = TARGETS.iter().find(|target| name.starts_with(target.name)).expect(name);
            eprintln!("{name}");
            (target.check)(&fs::read(&file).unwrap());
        }
    }
}
