//! Copies a body, with the block and grid indices replaced by registers.

use smcc_abi::companion::{MARK, VERSION};
use smcc_ptx::{Body, Class, Edits, Instruction, Meaning};

use super::device;
use crate::analysis::facts::Survey;
use crate::analysis::indices::{STAND_INS, is_derived, stand_in};
use crate::cloning::{redirect, remove_debug_labels, unshare_arguments};

/// The name of the copy of a device function that takes the stand-ins as its last parameters.
pub(super) fn function_name(original: &str) -> String {
    format!("{original}{MARK}{VERSION}_indexed")
}

/// Appends the statements of `body`, with `edits`. Given `instead_of_ending`, that replaces `ret`
/// and `exit`.
pub(super) fn statements(
    survey: &Survey<'_>,
    body: &Body<'_>,
    instead_of_ending: Option<&'static str>,
    mut edits: Edits<'_>,
    output: &mut String,
) {
    remove_debug_labels(body, &mut edits);
    unshare_arguments(body, &mut edits);
    let mut derives = false;
    for instruction in &body.instructions {
        derives |= replace_indices(body, instruction, &mut edits);
        match (instruction.opcode.class, instead_of_ending) {
            (Class::Return | Class::Exit, Some(text)) => {
                edits.replace(instruction.opcode_span, text)
            }
            // A worker's signal would speak for blocks that it has yet to run. Its end is one too.
            (Class::Dependency, Some(_)) if instruction.opcode.has("launch_dependents") => {
                edits.remove(instruction.span)
            }
            (Class::Call, _) => _ = redirect_call(survey, body, instruction, &mut edits),
            _ => {}
        }
    }
    if derives {
        output.push('\n');
        *output += &device::CLUSTER_INDICES;
    }
    edits.apply(body.source, body.span, output);
}

/// One instruction, as [`statements`] would write it.
pub(super) fn instruction_text(body: &Body<'_>, instruction: &Instruction<'_>) -> String {
    let (mut edits, mut text) = (Edits::default(), String::new());
    replace_indices(body, instruction, &mut edits);
    edits.apply(body.source, instruction.span, &mut text);
    text
}

/// Returns whether any is a cluster's.
fn replace_indices(body: &Body<'_>, instruction: &Instruction<'_>, edits: &mut Edits<'_>) -> bool {
    let mut derives = false;
    for term in body.inputs(instruction).iter().filter(|it| it.meaning == Meaning::Special) {
        if let Some(register) = stand_in(body.text(term.span)) {
            edits.replace(term.span, register);
            derives |= is_derived(body.text(term.span));
        }
    }
    derives
}

/// Makes a call to a function that reads the indices call its copy.
fn redirect_call(
    survey: &Survey<'_>,
    body: &Body<'_>,
    instruction: &Instruction<'_>,
    edits: &mut Edits<'_>,
) -> Option<()> {
    let call = body.call(instruction)?;
    let id = survey.calls.resolve(body, call.callee).filter(|&id| survey.needs_copy(id))?;
    let name = function_name(survey.calls.functions[id].0.name);
    redirect(body, (instruction, &call), name, &STAND_INS.map(|(_, it)| (it, 32)), edits);
    Some(())
}
