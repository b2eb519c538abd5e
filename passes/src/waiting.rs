//! Finds the kernels whose blocks may wait for each other, whether or not they can have twins.
//!
//! Such a kernel can hang on fewer SMs than its grid was sized for, since a block that waits keeps
//! its place from one that has yet to start.

use smcc_abi::companion::Companion;
use smcc_ptx::{Body, FlowGraph, Module, ParseError};

use crate::analysis::facts::{self, Facts, Survey};
use crate::parallel::in_order;

/// Their names. `sources` are the modules that are linked into one.
pub fn kernels(sources: &[&str]) -> Result<Vec<String>, ParseError> {
    let modules = in_order(sources, |&source| Module::parse(source))?;
    let surveys = modules.iter().map(Survey::new).collect::<Result<Vec<_>, _>>()?;
    // A call through a pointer, or out of its module, may reach any of the device functions.
    let any_callee: Facts = surveys.iter().map(Survey::of_all_functions).collect();
    let mut names = Vec::new();
    for survey in &surveys {
        let originals = survey.module.kernels().filter(|it| Companion::parse(it.name).is_none());
        let waiting = in_order(&Vec::from_iter(originals), |&kernel| {
            let body = Body::parse(survey.module, kernel)?;
            Ok(may_wait(survey, &body, any_callee).then(|| kernel.name.to_owned()))
        })?;
        names.extend(waiting.into_iter().flatten());
    }
    Ok(names)
}

fn may_wait(survey: &Survey<'_>, body: &Body<'_>, any_callee: Facts) -> bool {
    let ((own, each), mut callees) = (survey.of_body(body), survey.of_callees(body));
    if (own | callees).intersects(Facts::INDIRECT_CALL | Facts::EXTERNAL_CALL) {
        callees |= any_callee;
    }
    (own | callees).contains(Facts::COOPERATIVE_GRID)
        || facts::polls(&FlowGraph::new(body), &each, callees)
}
