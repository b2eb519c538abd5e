//! Has NVPTX write a probe's functions, and cuts their bodies out as blocks of PTX.
//!
//! Inputs and counters are registers of the kernel, which inline assembly names. So the functions
//! have no parameters, and nothing is left of a call.

use inkwell::values::BasicMetadataValueEnum;
use smcc_abi::probe::Hook;
use smcc_ptx::{Body, Class, Edits, Module};

use super::ir::{self, FLUSH, Ir, PROBE, TIDY, bitcode};
use crate::hook::{Input, Snippet};
use crate::llvm::{self, Result};

/// The first with `redux.sync`.
const REDUCING_ARCHITECTURE: u32 = 80;

/// The names that NVPTX gives, and ones that cannot be taken for the kernel's own.
const RENAMINGS: [(&str, &str); 4] = [
    ("%r", "%smcc_probe_r"),
    ("%p", "%smcc_probe_q"),
    ("%SP", "%smcc_probe_stack"),
    ("$L__BB", "$smcc_probe"),
];

pub fn run(ir: &Ir<'_>, architecture: u32, hook: &Hook) -> Result<Snippet> {
    let is_read = |it: &Input| ir.module.get_function(&ir::input_name(*it)).is_some();
    let inputs: Vec<_> = ir.inputs.take().into_iter().filter(is_read).collect();
    let counters = ir.counters.take();
    let read = |name: &str, register: &str, bits| {
        define(ir, name, format!("mov.u{bits} \t$0, {register};"), format!("={}", class(bits)))
    };
    for input in &inputs {
        read(&ir::input_name(*input), &input.register(), input.bits())?;
    }
    for (index, &bits) in counters.iter().enumerate() {
        let [count, counter] = ir::counter_names(index);
        read(&counter, &format!("%{counter}"), bits)?;
        define(
            ir,
            &count,
            format!("add.u{bits} \t%{counter}, %{counter}, $0;"),
            class(bits).into(),
        )?;
    }

    let gpu = llvm::parse(ir.context, "gpu.c", bitcode!("gpu"))?;
    ir.module.link_in_module(gpu).map_err(llvm::message)?;
    let facts = [
        ("gpu_reduces", architecture >= REDUCING_ARCHITECTURE),
        ("gpu_is_alone", matches!(hook, Hook::BlockStart | Hook::BlockEnd | Hook::Alone)),
    ];
    for (name, holds) in facts {
        let Some(function) = ir.module.get_function(name) else { continue };
        ir.builder.position_at_end(ir.context.append_basic_block(function, ""));
        ir.builder.build_return(Some(&ir.context.bool_type().const_int(holds.into(), false)))?;
    }
    ir.absorb(|_| true);
    ir.run(TIDY)?;

    let written = ir.nvptx.ptx(&ir.module)?;
    let module = Module::parse(&written)?;
    if module.variables().next().is_some()
        || module.functions().any(|it| ![PROBE, FLUSH].contains(&it.name))
    {
        return Err("it needs more than its own body".into());
    }
    let (probe, flush) = (block(&module, PROBE)?, block(&module, FLUSH)?);
    Ok(Snippet {
        code: probe.code,
        inputs,
        counters,
        flush: flush.code,
        stack_bytes: probe.stack_bytes.max(flush.stack_bytes),
    })
}

/// The constraint for a register of inline assembly.
fn class(bits: u32) -> &'static str {
    if bits == 64 { "l" } else { "r" }
}

/// Gives a declared function a body of one instruction.
fn define(ir: &Ir<'_>, name: &str, instruction: String, constraints: String) -> Result<()> {
    let function = ir.function(name);
    let (signature, has_effect) = (function.get_type(), function.count_params() > 0);
    let assembly = ir.context.create_inline_asm(
        signature,
        instruction,
        constraints,
        has_effect,
        false,
        None,
        false,
    );
    ir.builder.position_at_end(ir.context.append_basic_block(function, ""));
    let arguments: Vec<BasicMetadataValueEnum<'_>> =
        function.get_param_iter().map(Into::into).collect();
    let result = ir.builder.build_indirect_call(signature, assembly, &arguments, "")?;
    ir.builder.build_return(result.try_as_basic_value().basic().as_ref().map(|it| it as _))?;
    Ok(())
}

/// A function's body, which falls through where it returned. It is empty if it does nothing.
fn block(module: &Module<'_>, name: &str) -> Result<Snippet> {
    let Some(function) = module.functions().find(|it| it.name == name) else {
        return Ok(Default::default());
    };
    let body = Body::parse(module, function)?;
    let is_return = |at: &usize| body.instructions[*at].opcode.class == Class::Return;
    let mut returns: Vec<_> = (0..body.instructions.len()).filter(is_return).collect();
    if returns.len() == body.instructions.len() {
        return Ok(Default::default());
    }
    let (mut edits, mut text) = (Edits::default(), String::new());
    if let Some(last) = returns.pop_if(|it| *it + 1 == body.instructions.len()) {
        edits.remove(body.instructions[last].span);
    }
    returns
        .iter()
        .for_each(|&it| edits.replace(body.instructions[it].opcode_span, "bra \t$smcc_probed"));
    edits.apply(module.source, body.span, &mut text);

    let lines = text.lines().map(|it| it.split("//").next().unwrap_or(it).trim_end());
    let end = (!returns.is_empty()).then_some("$smcc_probed:");
    let lines = lines.filter(|it| !it.is_empty() && !it.starts_with("\t.local")).chain(end);
    let text: String =
        ["\t{"].into_iter().chain(lines).chain(["\t}"]).flat_map(|it| [it, "\n"]).collect();
    let frame = body.variables.first();
    let renamings = RENAMINGS.into_iter().chain(frame.map(|it| (it.name, Snippet::STACK)));
    Ok(Snippet {
        code: renamings.fold(text, |text, (theirs, ours)| text.replace(theirs, ours)),
        stack_bytes: frame.map_or(0, |it| it.bytes),
        ..Snippet::default()
    })
}
