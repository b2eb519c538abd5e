//! Writes twins and the functions that they call, around the device code in `device/`.

use std::collections::BTreeSet;

use smcc_abi::companion::{Companion, Form, MARK};
use smcc_abi::dispatch::Dispatch;
use smcc_abi::yielding::Saving;
use smcc_ptx::{Body, Edits, Function, FunctionId};

use super::lookahead::Lookahead;
use super::plan::Plan;
use super::{body, device, interleave};
use crate::analysis::facts::{Facts, Survey};
use crate::analysis::{indices, occupancy};
use crate::cloning::{linkage, signature};
use crate::template::expand;

/// The copies of device functions that the twins of a module share.
pub(super) fn functions(survey: &Survey<'_>, copies: &[FunctionId]) -> String {
    let module = survey.module;
    let mut text = String::new();
    let present: BTreeSet<_> = module.functions().map(|it| it.name).collect();
    let mut definitions = String::new();
    for (function, body) in copies.iter().map(|&id| &survey.calls.functions[id]) {
        let name = body::function_name(function.name);
        if present.contains(name.as_str()) {
            continue;
        }
        let indices = indices::STAND_INS.map(|(_, register)| format!(".reg .b32 {register}"));
        let signature = signature(module.source, function, &name, &indices, Edits::default());
        text += &format!("\n{signature};\n");
        definitions += &format!("\n{signature}\n{{");
        body::statements(survey, body, None, Edits::default(), &mut definitions);
        definitions += "}\n";
    }
    text + &definitions
}

/// An empty kernel, whose name tells why there is no twin.
pub(super) fn marker(kernel: &Function<'_>, name: &str) -> String {
    format!("\n{}.entry {name}()\n{{\n\tret;\n}}\n", linkage(kernel))
}

/// All that comes before the body of the twin that has this `name`.
pub(super) fn head(
    survey: &Survey<'_>,
    kernel: &Function<'_>,
    name: &str,
    original_registers: Option<u32>,
) -> String {
    let (form, last) = match Companion::parse(name) {
        Some((_, Companion::Twin(twin))) => (twin.form, &[][..]),
        Some((_, Companion::Yielding(it))) => (it.twin.form, Saving::PARAMETERS),
        _ => unreachable!("{name} is no twin"),
    };
    let parameters = Dispatch::PARAMETERS.iter().chain(last);
    let parameters: Vec<_> =
        parameters.map(|it| format!(".param .{} {MARK}_{}", it.ptx_type, it.name)).collect();
    let signature = signature(survey.module.source, kernel, name, &parameters, Edits::default());
    let mut text = format!("\n{}{signature}\n", linkage(kernel));
    if let (Some(original), None) = (original_registers, kernel.directive(".maxnreg")) {
        text += &format!(".maxnreg {}\n", occupancy::limit(original, form));
    }
    text
}

pub(super) fn twin(
    survey: &Survey<'_>,
    kernel: &Function<'_>,
    body: &Body<'_>,
    plan: &Plan<'_>,
    name: &str,
    original_registers: Option<u32>,
) -> String {
    let mut text = head(survey, kernel, name, original_registers);
    text += "{\n";
    let template = match plan.twin.form {
        Form::Single => &device::SINGLE,
        Form::Loop { .. } => &device::LOOP,
    };
    let may_look_ahead = plan.twin.form == Form::Loop { width: 1 } && plan.may_overlap;
    let lookahead = may_look_ahead.then(|| Lookahead::find(body, plan)).flatten();
    let lookahead = lookahead
        .filter(|it| occupancy::have_room(original_registers, it.words + plan.meter.words()));
    let one_block = |ending, text: &mut String| {
        let mut edits = lookahead.as_ref().map(|it| it.advance(text)).unwrap_or_default();
        plan.hints.edit_body(body, lookahead.as_ref().map_or(&[], |it| &it.loads), &mut edits);
        plan.meter.edit_body(body, &mut edits);
        plan.pins.edit_body(&mut edits);
        *text += "\t{";
        body::statements(survey, body, ending, edits, text);
        *text += "\t}\n";
    };
    expand(template, &mut text, &|hole, text| match (hole, plan.twin.form) {
        ("step", Form::Single) => one_block(None, text),
        ("step", Form::Loop { .. }) => match &plan.interleaving {
            Some(interleaving) => interleave::step(body, plan, interleaving, text),
            None => one_block(Some("bra $smcc_done"), text),
        },
        ("claim a block", _) if plan.twin.clusters => *text += &device::CLAIM_CLUSTER,
        ("claim a block", _) => *text += &device::CLAIM_BLOCK,
        ("first loads", _) => lookahead.iter().for_each(|it| it.start(text)),
        ("mailbox", _) => plan.mailbox.locate(text),
        ("prepare", _) => {
            plan.hints.prepare(text);
            plan.meter.prepare(text);
            plan.interleaving.iter().for_each(|it| it.prepare(text));
        }
        ("limit uneven chunks", _) if plan.is_uneven => *text += &device::LIMIT_CHUNK,
        ("limit uneven chunks", _) => {}
        ("bytes moved", _) => plan.meter.read(text),
        ("between blocks", _) => separate_blocks(plan, text),
        _ => unreachable!("the device code has no hole named {hole}"),
    });
    text + "}\n"
}

/// Appends what must happen between one block and the next, so that they cannot meet.
fn separate_blocks(plan: &Plan<'_>, text: &mut String) {
    if plan.facts.contains(Facts::ASYNC_COPY) {
        *text += "\tcp.async.wait_all;\n";
    }
    // A polling worker must not claim early: what it holds may be waiting for what it would take.
    if plan.facts.intersects(Facts::SHARED_MEMORY | Facts::HARDWARE_SLOT) || plan.twin.polls {
        *text += "\tbar.sync \t0;\n";
    } else {
        // Lanes that ran ahead would meet another block's in a collective, and would run apart from
        // their warp for ever after.
        *text += "\tbar.warp.sync \t-1;\n";
    }
}
