//! The probed copies of device functions, which all the kernels of a job share.
//!
//! A copy has the numbers of its sites written into it. So the sites of device functions come
//! first, in one order for the whole module, and a kernel's own follow the last that it can reach.
//!
//! A function is copied even if it has no site: the limit on a kernel's registers also binds what
//! it calls, and must not reach the originals.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};
use smcc_abi::companion::Companion;
use smcc_abi::probe::Site;
use smcc_ptx::{Body, Edits, FunctionId};

use super::Job;
use super::refusal::Refusal;
use super::splice::{self, Ending, Reach};
use super::triggers::Triggers;
use crate::copy;

#[derive(Default)]
pub(super) struct Callees {
    pub sites: Sites,
    pub copies: BTreeMap<FunctionId, Result<Callee, Refusal>>,
    /// For each function, whether it or one that it calls has anything to be seen.
    pub matters: Vec<bool>,
}

pub(super) struct Callee {
    pub name: String,
    signature: String,
    statements: String,
    pub reach: Reach,
}

/// Sites, in the order of their numbers.
#[derive(Default)]
pub(super) struct Sites {
    pub list: Vec<Site>,
    numbers: FxHashMap<Site, usize>,
}

impl Sites {
    pub fn number(&self, site: &Site) -> usize {
        self.numbers[site]
    }
}

impl<'s> FromIterator<&'s Site> for Sites {
    fn from_iter<I: IntoIterator<Item = &'s Site>>(all: I) -> Self {
        let mut sites = Self::default();
        for site in all {
            if !sites.numbers.contains_key(site) {
                sites.numbers.insert(site.clone(), sites.list.len());
                sites.list.push(site.clone());
            }
        }
        sites
    }
}

impl Callees {
    pub fn new<'b>(job: &Job<'_>, kernels: impl Iterator<Item = &'b Body<'b>>) -> Self {
        let calls = &job.survey.calls;
        let triggers =
            calls.functions.iter().map(|(function, body)| match Companion::parse(function.name) {
                Some(_) => Triggers::default(),
                None => Triggers::find(job, function, body),
            });
        let triggers = Vec::from_iter(triggers);
        let matters = |it: &Triggers<'_>| it.sites().next().is_some() || !it.omissions.is_empty();
        let mut matters = Vec::from_iter(triggers.iter().map(matters));
        calls.propagate(&mut matters, |caller, &callee| callee && !std::mem::replace(caller, true));
        let sites = triggers.iter().flat_map(Triggers::sites).collect();
        let mut callees = Self { sites, copies: BTreeMap::new(), matters };

        let is_recursive = calls.recursive();
        for id in calls.bottom_up(kernels) {
            let copy = match is_recursive[id] {
                true => Err(Refusal::Recursion),
                false => callees.copy(job, id, &triggers[id]),
            };
            callees.copies.insert(id, copy);
        }
        callees
    }

    fn copy(
        &self,
        job: &Job<'_>,
        id: FunctionId,
        triggers: &Triggers<'_>,
    ) -> Result<Callee, Refusal> {
        let (function, body) = &job.survey.calls.functions[id];
        let name = job.name(function.name, function.parameters.len(), ());
        let called = Reach::of_calls(job, self, body);
        let (statements, reach) =
            splice::run(job, self, &self.sites, body, triggers, called, Ending::Return)?;
        let parameters = Vec::from_iter(reach.carried.iter().map(|it| it.declaration()));
        let signature =
            copy::signature(body.source, function, &name, &parameters, Edits::default());
        Ok(Callee { name, signature, statements, reach })
    }

    /// Adds the calls and omissions of all the copies that a kernel's `reach` leads to. To keep
    /// those for each function would take memory in the square of the depth of calls.
    pub fn complete(&self, mut reach: Reach) -> Reach {
        let mut pending = Vec::from_iter(reach.calls.iter().copied());
        while let Some(id) = pending.pop() {
            if let Ok(callee) = &self.copies[&id] {
                pending.extend(callee.reach.calls.iter().filter(|&&it| reach.calls.insert(it)));
                reach.omissions.extend(callee.reach.omissions.iter().cloned());
            }
        }
        reach
    }

    /// The copies of the `called` functions, but for those whose names are `present`.
    pub fn text(&self, called: &BTreeSet<FunctionId>, present: &FxHashSet<&str>) -> String {
        let copies = called.iter().flat_map(|id| &self.copies[id]);
        let copies = copies.filter(|it| !present.contains(it.name.as_str()));
        let declarations = copies.clone().map(|it| format!("\n{};\n", it.signature));
        let definitions = copies.map(|it| format!("\n{}\n{{\n{}}}\n", it.signature, it.statements));
        declarations.chain(definitions).collect()
    }
}
