//! The matcher's cache of path prefixes, held to matching each path whole.

use sidecar_common::header;
use sidecar_common::matcher::{MatchContext, Matcher};
use sidecar_common::slot::Slot;

use super::{compile, rule};

/// Of many lengths, so that folders end anywhere in a stride. Some pairs differ in one byte.
const NAMES: [&str; 14] = [
    "a",
    "b",
    ".ssh",
    ".ssi",
    "id_rsa",
    "root",
    "home",
    "secret",
    "secres",
    "x.pem",
    "node_modules",
    "fifteen-bytes-a",
    "fifteen-bytes-b",
    "a-folder-with-a-name-that-spans-several-strides",
];

fn name(random: &mut fastrand::Rng) -> &'static str {
    NAMES[random.usize(..NAMES.len())]
}

fn profile(number: usize, random: &mut fastrand::Rng) -> String {
    let mut text = format!("[[profile]]\nname = 'p{number}'\ndefault_rules = {}\n", number == 0);
    for number in 0..random.usize(1..4) {
        let [first, second] = [(); 2].map(|()| name(random));
        let pattern = match random.u8(..4) {
            0 => format!("/{first}/**"),
            1 => format!("**/{first}/**"),
            2 => format!("/{first}/**/{second}"),
            _ => format!("**/{first}/*/{second}"),
        };
        text += &rule(&format!("r{number}"), &format!("open = '{pattern}'"));
    }
    text
}

#[test]
fn a_path_matches_the_same_rules_whatever_paths_and_configs_came_before_it() {
    let mut random = fastrand::Rng::with_seed(17);
    let config = |_| compile(&(0..3).map(|it| profile(it, &mut random)).collect::<String>());
    let rulebooks: Vec<_> = (0..4).map(config).map(Result::unwrap).collect();
    let (slot, context): (Box<Slot>, Box<MatchContext>) =
        (bytemuck::zeroed_box(), bytemuck::zeroed_box());
    let (mut rulebook, mut profile, mut names, mut hits) = (0, 0, vec!["a"], 0);
    for _ in 0..30_000 {
        let place = random.usize(..names.len());
        match random.u8(..10) {
            0 => rulebook = random.usize(..rulebooks.len()),
            1 => profile = random.usize(..3),
            2 | 3 => names[place] = name(&mut random),
            4 => names.truncate(place + 1),
            5 => *names.last_mut().unwrap() = name(&mut random),
            _ => names.push(name(&mut random)),
        }
        let path = format!("/{}", names.join("/"));
        (0..).zip(path.bytes()).for_each(|(position, byte)| context.data.at(position).set(byte));
        header!(context, text).set(path.len() as u16);

        let rulebook = &rulebooks[rulebook];
        let policy = &rulebook.policies[profile];
        let matcher = Matcher { policy, arena: &rulebook.arena, slot: &slot, context: &context };
        let answers = |matches| [matches, context.above.get(), context.reaches.get()];
        let whole = answers(matcher.run(&policy.paths, 0, path.len() as u32));
        assert_eq!(answers(matcher.run_on_path()), whole, "{path}");
        hits += usize::from(whole[0] != 0);
    }
    assert!((1000..29_000).contains(&hits), "{hits} paths matched");
}
