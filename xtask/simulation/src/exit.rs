//! How the simulator's program ends.

use std::process::ExitCode;

/// The simulator's exit code. None but success is one that Cargo, a panic or a wrong flag gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    /// Every seed passed.
    Passed = 0,
    /// Every seed passed, but together they reached some rare event too seldom.
    TooFewEvents = 10,
    /// A seed did not end in time, or could not be run. No check has judged it.
    Unfinished = 11,
    /// A check or an invariant failed in a seed.
    Failed = 12,
}

impl Exit {
    /// `None` for a code that the simulator does not choose.
    pub fn from_code(code: i32) -> Option<Self> {
        let all = [Self::Passed, Self::TooFewEvents, Self::Unfinished, Self::Failed];
        all.into_iter().find(|&exit| exit as i32 == code)
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}
