//! The targets of `cargo xtask fuzz`. Each takes any bytes, and panics if a parser misbehaves.
//!
//! `OTTLA_FUZZ_TARGET` chooses one. Under `--cfg fuzzing` this is a libFuzzer program, which first
//! writes the target's seeds into `OTTLA_FUZZ_CORPUS`. Otherwise it replays the files that it is
//! given.

#![cfg_attr(fuzzing, no_main)]

mod batch;
mod recovery;
mod text;
mod wire;

use std::sync::LazyLock;
use std::{env, fs};

struct Target {
    name: &'static str,
    /// Well-formed inputs to start from.
    #[cfg_attr(not(any(fuzzing, test)), expect(dead_code))]
    seeds: fn() -> Vec<Vec<u8>>,
    run: fn(&[u8]),
}

const TARGETS: [Target; 6] = [
    Target { name: "wire", seeds: wire::seeds, run: wire::run },
    Target { name: "batch", seeds: batch::seeds, run: batch::run },
    Target { name: "segment", seeds: recovery::seeds, run: recovery::segments },
    Target { name: "journal", seeds: recovery::seeds, run: recovery::journal },
    Target { name: "settings", seeds: text::settings_seeds, run: text::settings },
    Target { name: "login", seeds: text::login_seeds, run: text::login },
];

static CHOSEN: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("OTTLA_FUZZ_TARGET").expect("OTTLA_FUZZ_TARGET names a target");
    TARGETS.iter().find(|target| target.name == name).expect("there is such a target")
});

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(
    init: {
        let corpus = env::var("OTTLA_FUZZ_CORPUS").expect("OTTLA_FUZZ_CORPUS names a directory");
        for (number, seed) in (CHOSEN.seeds)().iter().enumerate() {
            fs::write(format!("{corpus}/seed-{number}"), seed).expect("the corpus can be written");
        }
    },
    |input: &[u8]| (CHOSEN.run)(input)
);

#[cfg(not(fuzzing))]
fn main() -> std::io::Result<()> {
    env::args_os().skip(1).try_for_each(|file| fs::read(file).map(|input| (CHOSEN.run)(&input)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_target_passes_its_seeds() {
        for target in TARGETS {
            let seeds = (target.seeds)();
            assert!(!seeds.is_empty(), "{}", target.name);
            seeds.iter().for_each(|seed| (target.run)(seed));
        }
    }
}
