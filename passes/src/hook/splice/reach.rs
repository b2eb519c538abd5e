//! What a copy needs from its caller, and what it does together with all that it calls.

use std::collections::BTreeSet;

use smcc_ptx::{Body, FunctionId, Meaning};

use crate::hook::callees::Callees;
use crate::hook::{Input, Job};
use crate::partition::facts::{Facts, SYSTEM_CALLS};

/// A value that a kernel finds at its start, and passes on to the copies that need it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::hook) enum Carried {
    /// For [`Input::Site`], the number of the first.
    Input(Input),
    /// The time at which the thread started.
    Started,
    /// The address in shared memory of the number of the block's threads that have not left.
    Tally,
}

impl Carried {
    pub fn register(self) -> String {
        match self {
            Self::Input(Input::Site) => "%smcc_probe_first_site".to_owned(),
            Self::Input(input) => input.register(),
            Self::Started => "%smcc_probe_started".to_owned(),
            Self::Tally => "%smcc_probe_tally".to_owned(),
        }
    }

    pub fn bits(self) -> u32 {
        match self {
            Self::Input(input) => input.bits(),
            Self::Started => 64,
            Self::Tally => 32,
        }
    }

    pub fn declaration(self) -> String {
        format!(".reg .b{} {}", self.bits(), self.register())
    }
}

#[derive(Default)]
pub(in crate::hook) struct Reach {
    pub carried: BTreeSet<Carried>,
    /// The functions whose copies it calls. This and `omissions` leave out what those copies have
    /// in turn, until [`Callees::complete`] adds it.
    pub calls: BTreeSet<FunctionId>,
    /// One more than the highest number of a site.
    pub sites: usize,
    /// Whether a call may not return, since it ends the thread.
    pub may_end: bool,
    /// Whether it calls code that is not a probed copy, the driver's own aside.
    pub leaves_copies: bool,
    pub omissions: BTreeSet<String>,
}

impl Reach {
    /// That of the calls in `body`.
    pub fn of_calls(job: &Job<'_>, callees: &Callees, body: &Body<'_>) -> Self {
        let (survey, mut all) = (job.survey, Self::default());
        for callee in body.instructions.iter().filter_map(|it| Some(body.call(it)?.callee)) {
            let name = body.text(callee.span);
            match survey.calls.resolve(body, callee).map(|id| (id, &callees.copies[&id])) {
                Some((id, Ok(copy))) => all.absorb(id, &copy.reach),
                Some((id, Err(refusal))) => {
                    let (facts, unknown) =
                        (survey.of_function(id), Facts::INDIRECT_CALL | Facts::EXTERNAL_CALL);
                    let matters = callees.matters[id] || facts.intersects(unknown);
                    let omission = matters.then(|| format!("`{name}` is not probed: {refusal}"));
                    all.leave(facts.intersects(unknown | Facts::EXIT), omission);
                }
                None if SYSTEM_CALLS.contains(&name) => {}
                None if callee.meaning == Meaning::Symbol => {
                    all.leave(
                        true,
                        Some(format!("`{name}` is not probed: it is in another module")),
                    );
                }
                None => {
                    all.leave(true, Some("calls through a pointer are not followed".to_owned()))
                }
            }
        }
        all
    }

    fn absorb(&mut self, id: FunctionId, callee: &Self) {
        self.carried.extend(&callee.carried);
        self.calls.insert(id);
        self.sites = self.sites.max(callee.sites);
        self.may_end |= callee.may_end;
        self.leaves_copies |= callee.leaves_copies;
    }

    fn leave(&mut self, may_end: bool, omission: Option<String>) {
        self.leaves_copies = true;
        self.may_end |= may_end;
        self.omissions.extend(omission);
    }
}
