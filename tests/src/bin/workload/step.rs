//! One step of the command line: a name, arguments, and `key=value` options.

use std::ffi::OsString;
use std::path::Path;
use std::process;
use std::str::FromStr;

pub struct Step<'a> {
    pub name: &'a str,
    pub words: &'a [OsString],
}

impl<'a> Step<'a> {
    pub fn new(words: &'a [OsString]) -> Self {
        let Some((name, words)) = words.split_first() else { bad_usage("a step is missing") };
        Self { name: name.to_str().unwrap_or_default(), words }
    }

    /// The argument at `index`, byte for byte.
    pub fn path(&self, index: usize) -> &'a Path {
        match self.words.get(index) {
            Some(word) => Path::new(word),
            None => bad_usage(&format!("{} lacks an argument", self.name)),
        }
    }

    pub fn value<T: FromStr>(&self, index: usize) -> T {
        parse(&self.path(index).to_string_lossy())
    }

    pub fn count(&self, index: usize) -> u64 {
        if self.path(index) == Path::new("forever") { u64::MAX } else { self.value(index) }
    }

    /// The arguments from `index` on, without the options.
    pub fn values<T: FromStr>(&self, index: usize) -> Vec<T> {
        let words = self.words.iter().skip(index).map(|word| word.to_string_lossy());
        words.filter(|word| !word.contains('=')).map(|word| parse(&word)).collect()
    }

    pub fn text(&self, key: &str) -> Option<&'a str> {
        self.words.iter().find_map(|word| word.to_str()?.strip_prefix(key)?.strip_prefix('='))
    }

    pub fn option<T: FromStr>(&self, key: &str) -> Option<T> {
        self.text(key).map(parse)
    }
}

fn parse<T: FromStr>(text: &str) -> T {
    text.parse().unwrap_or_else(|_| bad_usage(&format!("cannot understand {text:?}")))
}

pub fn bad_usage(problem: &str) -> ! {
    eprintln!("workload: {problem}\n\n{}", include_str!("usage.txt"));
    process::exit(200)
}
