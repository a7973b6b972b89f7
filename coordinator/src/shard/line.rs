//! One group's queue. Work is decided against committed state only, so it waits for any uncommitted
//! records that could change the decision.

use std::collections::VecDeque;
use std::mem::discriminant;

use crate::Ticket;
use crate::group::{Access, Work};

#[derive(Debug)]
pub(super) struct Job {
    pub(super) work: Work,
    pub(super) ticket: Option<Ticket>,
}

#[derive(Debug, Default)]
pub(super) struct Line {
    /// With their weights.
    waiting: VecDeque<(Job, usize)>,
    /// Writes of [`Access::Commit`] that are on their way.
    commits: usize,
    /// Whether any other is. There is at most one.
    is_changing: bool,
}

impl Job {
    pub(super) fn new(work: Work, ticket: Option<Ticket>) -> Self {
        Self { work, ticket }
    }
}

impl Line {
    pub(super) fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.commits == 0 && !self.is_changing
    }

    /// Whether new work may run at once. Only reads pass those who wait.
    pub(super) fn admits(&self, access: Access) -> bool {
        access == Access::Read || (self.waiting.is_empty() && self.allows(access))
    }

    /// Whether the same chore is waiting already, and will do what `chore` would.
    pub(super) fn has(&self, chore: &Work) -> bool {
        self.waiting.iter().any(|(job, _)| discriminant(&job.work) == discriminant(chore))
    }

    pub(super) fn push_back(&mut self, job: Job, weight: usize) {
        self.waiting.push_back((job, weight));
    }

    /// For a job that has had its place in the line, and is not done yet.
    pub(super) fn push_front(&mut self, job: Job) {
        self.waiting.push_front((job, 0));
    }

    pub(super) fn pop_ready(&mut self) -> Option<(Job, usize)> {
        let (job, _) = self.waiting.front()?;
        self.allows(job.work.access()).then(|| self.waiting.pop_front()).flatten()
    }

    pub(super) fn begin_write(&mut self, access: Access) {
        match access {
            Access::Commit => self.commits += 1,
            Access::Change | Access::Removal => self.is_changing = true,
            Access::Read => unreachable!("a read writes nothing"),
        }
    }

    pub(super) fn end_write(&mut self, access: Access) {
        match access {
            Access::Commit => self.commits -= 1,
            _ => self.is_changing = false,
        }
    }

    fn allows(&self, access: Access) -> bool {
        match access {
            Access::Read => true,
            Access::Commit | Access::Change => !self.is_changing,
            Access::Removal => !self.is_changing && self.commits == 0,
        }
    }
}
