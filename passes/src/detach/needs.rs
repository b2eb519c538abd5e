//! What a kernel needs of its module, with all that it calls.

use std::collections::BTreeSet;

use smcc_abi::companion::Companion;
use smcc_ptx::{Body, Function, FunctionId, Instruction, Meaning, Space};

use super::refusal::Refusal;
use super::variables::{self, Home, Variables};
use crate::analysis::facts::{Facts, Survey};
use crate::analysis::probe_code;

#[derive(Default)]
pub(super) struct Needs<'m> {
    pub functions: BTreeSet<FunctionId>,
    /// The original's variables.
    pub shared: BTreeSet<&'m str>,
    /// Whatever else it names: the other variables, aliases, and the driver's functions.
    pub names: BTreeSet<&'m str>,
}

impl<'m> Needs<'m> {
    pub fn of(
        survey: &Survey<'m>,
        variables: &Variables<'m>,
        kernel: &Function<'_>,
        body: &Body<'m>,
    ) -> Result<Self, Refusal> {
        let facts = survey.of_body(body).0 | survey.of_callees(body);
        for (fact, refusal) in [
            (Facts::INDIRECT_CALL, Refusal::FunctionPointer),
            (Facts::EXTERNAL_CALL, Refusal::ExternalSymbol),
            (Facts::PRIVATE_VARIABLE, Refusal::PrivateVariable),
        ] {
            if facts.contains(fact) {
                return Err(refusal);
            }
        }
        if body.text(kernel.parameter_list).contains(".const") {
            return Err(Refusal::ConstantPointer);
        }
        let functions =
            BTreeSet::from_iter(survey.calls.reachable(survey.calls.called_by(body), |_| true));
        let mut needs = Self { functions: functions.clone(), ..Self::default() };
        for body in functions.iter().map(|&id| &survey.calls.functions[id].1).chain([body]) {
            body.instructions.iter().try_for_each(|it| needs.add(variables, body, it))?;
        }
        match needs.shared.iter().any(|it| is_ambiguous(it, Companion::origin(kernel.name))) {
            true => Err(Refusal::PrivateVariable),
            false => Ok(needs),
        }
    }

    pub fn absorb(&mut self, other: Self) {
        self.functions.extend(other.functions);
        self.shared.extend(other.shared);
        self.names.extend(other.names);
    }

    fn add(
        &mut self,
        variables: &Variables<'m>,
        body: &Body<'m>,
        instruction: &Instruction<'_>,
    ) -> Result<(), Refusal> {
        let opcode = instruction.opcode;
        if opcode.space() == Some(Space::Constant) {
            let is_probes = |it| probe_code::is_register(body.declaration(it).name);
            let tests = opcode.name == "isspacep" && !body.writes(instruction).all(is_probes);
            if tests || variables.hold_constant_pointers {
                return Err(Refusal::ConstantPointer);
            }
        }
        let callee = body.call(instruction).map(|it| it.callee.span);
        for operand in body.operands(instruction) {
            let terms = body.terms(std::slice::from_ref(operand));
            for term in terms.iter().filter(|it| it.meaning == Meaning::Symbol) {
                let name = body.text(term.span);
                match variables.named(body, term).map(|it| (it, Home::of(it))) {
                    None if Some(term.span) == callee => _ = self.names.insert(name),
                    None if variables.is_function(body, name) => {
                        return Err(Refusal::FunctionPointer);
                    }
                    None => {}
                    Some((it, _)) if it.element.ends_with("ref") => {
                        return Err(Refusal::OpaqueVariable);
                    }
                    Some((it, Home::Launch)) if variables.is_external(it) && it.bytes > 0 => {
                        return Err(Refusal::ExternalSymbol);
                    }
                    Some((_, Home::Launch)) => _ = self.names.insert(name),
                    Some((_, home)) => {
                        variables::offset(body, instruction, operand)
                            .ok_or(Refusal::VariableOperand)?;
                        let names =
                            if home == Home::Own { &mut self.names } else { &mut self.shared };
                        names.insert(name);
                    }
                }
            }
        }
        Ok(())
    }
}

/// In relocatable code, nvcc puts its file into the name of a static kernel, but not into those of
/// the kernel's static variables. So a linked module may have several of one name.
fn is_ambiguous(variable: &str, kernel: &str) -> bool {
    let own = kernel.strip_prefix("__nv_static_").and_then(|it| it.rsplit_once("__Z"));
    own.is_some_and(|(_, own)| variable.starts_with(&format!("_ZZ{own}E")))
}
