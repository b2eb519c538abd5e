//! What an instruction does to global and shared memory.

use smcc_abi::probe::{Operation, Space};
use smcc_ptx::{self as ptx, Body, Class, Instruction, Meaning, Module, Opcode, Operand, Term};

#[derive(Clone, Copy)]
pub(super) struct Access<'a> {
    pub space: Space,
    pub operation: Operation,
    /// A tensor map hides it.
    pub address: Option<Address<'a>>,
    pub size: Size<'a>,
    /// How many of a warp's lanes give an address, if not all.
    pub lanes: Option<u32>,
}

#[derive(Clone, Copy)]
pub(super) struct Address<'a> {
    /// A register, a variable or a number.
    pub base: &'a str,
    /// The size of the base, if it is a register.
    pub register_bytes: Option<u64>,
    /// A constant expression, or nothing.
    pub offset: &'a str,
    /// If so, there is an access only when the address turns out to be in the space.
    pub is_generic: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Size<'a> {
    Fixed(u32),
    /// In a register of so many bytes. There is no access when it holds 0.
    Register(&'a str, u64),
    /// There is no access when this predicate holds. It may be negated.
    Unless(&'a str, u32),
}

/// One of an instruction's addresses, before it is read.
struct Use<'a> {
    space: Option<ptx::Space>,
    operation: Operation,
    size: Size<'a>,
    lanes: Option<u32>,
}

/// Gives nothing for an instruction whose accesses cannot be described. A generic address gives an
/// access in each space, unless its register is one of those `on_stack`.
pub(super) fn find<'a>(
    module: &Module<'_>,
    body: &Body<'a>,
    on_stack: &[bool],
    instruction: &Instruction<'_>,
) -> Option<Vec<Access<'a>>> {
    let operands = body.operands(instruction).iter();
    let mut addresses = operands.filter(|it| it.shape == ptx::Shape::Address);
    let mut accesses = Vec::new();
    for Use { space, operation, size, lanes } in uses(body, instruction)? {
        let operand = addresses.next()?;
        let base = body.terms(std::slice::from_ref(operand)).first()?;
        let local = base.register().filter(|it| on_stack[it.index()]).map(|_| ptx::Space::Local);
        let space = space.or(local).or_else(|| space_of_variable(module, body, base));
        let is_hidden = instruction.opcode.has("tensor") && space == Some(ptx::Space::Global);
        let address = match is_hidden {
            true => None,
            false => Some(address(body, operand, space.is_none())?),
        };
        let spaces: &[Space] = match space {
            Some(ptx::Space::Global) => &[Space::Global],
            Some(ptx::Space::Shared) => &[Space::Shared],
            Some(_) => &[],
            None => &[Space::Global, Space::Shared],
        };
        let access = |&space| Access { space, operation, address, size, lanes };
        accesses.extend(spaces.iter().map(access));
    }
    // A copy reads before it writes.
    accesses.sort_by_key(|it| it.operation != Operation::Load);
    Some(accesses)
}

/// For each register, whether it is sure to hold a generic address on the thread's stack. Most
/// accesses in code for debugging are through those.
pub(super) fn on_stack(body: &Body<'_>) -> Vec<bool> {
    let (mut holds, mut definitions) =
        (vec![false; body.register_count], vec![0_u32; body.register_count]);
    body.instructions
        .iter()
        .flat_map(|it| body.writes(it))
        .for_each(|it| definitions[it.index()] += 1);
    for instruction in &body.instructions {
        let opcode = instruction.opcode;
        let is_on_stack = match (opcode.name, body.inputs(instruction)) {
            ("cvta", _) => opcode.has("local") && !opcode.has("to"),
            ("mov" | "add", [base, rest @ ..]) => {
                base.register().is_some_and(|it| holds[it.index()])
                    && rest.iter().all(|it| it.meaning == Meaning::Number)
            }
            _ => false,
        };
        for register in body.writes(instruction).filter(|_| is_on_stack) {
            let is_parameter = body.declaration(register).span.start < body.span.start;
            holds[register.index()] = definitions[register.index()] == 1 && !is_parameter;
        }
    }
    holds
}

/// In the order of its address operands.
fn uses<'a>(body: &Body<'a>, instruction: &Instruction<'_>) -> Option<Vec<Use<'a>>> {
    use Operation::*;
    let (opcode, operands) = (instruction.opcode, body.operands(instruction));
    let space = opcode.space();
    let one = |operation, size| Some(vec![Use { space, operation, size, lanes: None }]);
    let typed = |operation| one(operation, Size::Fixed(opcode.bytes()?));
    let has_address = operands.iter().any(|it| it.shape == ptx::Shape::Address);
    let is_private =
        matches!(space, Some(ptx::Space::Local | ptx::Space::Constant | ptx::Space::Parameter));
    let is_hint = matches!(opcode.class, Class::Hint | Class::Fence | Class::Arithmetic)
        || opcode.has("prefetch");
    match opcode.name {
        _ if is_private || is_hint => Some(Vec::new()),
        // Those that only synchronise.
        "mbarrier" => Some(Vec::new()),
        "cp" if !has_address || opcode.has("arrive") => Some(Vec::new()),
        "st" if opcode.has("bulk") => one(Store, size(body, operands.get(1)?)?),
        "ld" | "ldu" => typed(Load),
        "st" => typed(Store),
        "atom" | "red" => typed(Atomic),
        "multimem" if opcode.has("st") => typed(Store),
        "multimem" => typed(if opcode.has("red") { Atomic } else { Load }),
        "cp" => copy(body, opcode, operands),
        "ldmatrix" | "stmatrix" => {
            // Each of the first lanes gives the address of a row of 16 bytes.
            let matrices = opcode.modifiers().find_map(|it| it.strip_prefix('x')?.parse().ok());
            let rows: u32 = if opcode.has("m16n16") { 16 } else { 8 };
            let lanes = Some(rows.checked_mul(matrices?)?).filter(|&it| it < 32);
            let operation = if opcode.name == "ldmatrix" { Load } else { Store };
            Some(vec![Use { space, operation, size: Size::Fixed(16), lanes }])
        }
        "wmma" if has_address => {
            one(if opcode.has("load") { Load } else { Store }, Size::Fixed(fragment_bytes(opcode)?))
        }
        // It finds its matrices through descriptors.
        "wgmma" if opcode.has("mma_async") => None,
        _ => (!has_address).then(Vec::new),
    }
}

fn copy<'a>(body: &Body<'a>, opcode: Opcode<'_>, operands: &[Operand]) -> Option<Vec<Use<'a>>> {
    let (written, read) = if opcode.has("tensor") {
        (Size::Fixed(0), Size::Fixed(0))
    } else {
        let written = size(body, operands.get(2)?)?;
        let has_source_size =
            !opcode.has("bulk") && operands.len() - usize::from(opcode.has("L2::cache_hint")) > 3;
        let read = match (has_source_size, written) {
            (true, Size::Fixed(bytes)) if is_predicate(body, &operands[3]) => {
                Size::Unless(body.text(operands[3].span), bytes)
            }
            (true, _) => size(body, &operands[3])?,
            (false, _) => written,
        };
        (written, read)
    };
    let write = if opcode.has("reduce") { Operation::Atomic } else { Operation::Store };
    let mut spaces = opcode.spaces();
    let mut end = |operation, size| Use { space: spaces.next(), operation, size, lanes: None };
    let mut uses = vec![end(write, written), end(Operation::Load, read)];
    if matches!((written, read), (Size::Fixed(1..), Size::Fixed(0))) {
        uses.pop();
    }
    Some(uses)
}

fn size<'a>(body: &Body<'a>, operand: &Operand) -> Option<Size<'a>> {
    if let Some(bytes) = body.literal(operand) {
        return Some(Size::Fixed(bytes.try_into().ok()?));
    }
    let term = body.terms(std::slice::from_ref(operand)).first()?;
    let bytes = body.declaration(term.register()?).bytes;
    (term.span == operand.span).then(|| Size::Register(body.text(term.span), bytes))
}

fn is_predicate(body: &Body<'_>, operand: &Operand) -> bool {
    let mut registers = body.terms(std::slice::from_ref(operand)).iter().filter_map(Term::register);
    registers.any(|it| body.declaration(it).element == ".pred")
}

/// A lane's share of the matrix that a `wmma` loads or stores.
fn fragment_bytes(opcode: Opcode<'_>) -> Option<u32> {
    let [m, n, k] = dimensions(opcode)?;
    let elements = match () {
        () if opcode.has("a") => m * k,
        () if opcode.has("b") => k * n,
        () => m * n,
    };
    let element = opcode.modifiers().last()?;
    let bits: u8 = element.trim_start_matches(char::is_alphabetic).parse().ok()?;
    (elements * u64::from(bits) / (8 * 32)).try_into().ok()
}

/// The three numbers in a modifier such as `m16n8k16`.
pub(super) fn dimensions(opcode: Opcode<'_>) -> Option<[u64; 3]> {
    opcode.modifiers().find_map(|modifier| {
        let (m, rest) = modifier.strip_prefix('m')?.split_once('n')?;
        let (n, k) = rest.split_once('k')?;
        Some([m.parse::<u16>().ok()?, n.parse().ok()?, k.parse().ok()?].map(u64::from))
    })
}

fn space_of_variable(module: &Module<'_>, body: &Body<'_>, term: &Term) -> Option<ptx::Space> {
    let name = (term.meaning == Meaning::Symbol).then(|| body.text(term.span))?;
    let variable = body.variable(name).map(|it| it.space).or_else(|| module.space_of(name));
    Some(variable.unwrap_or(ptx::Space::Parameter))
}

fn address<'a>(body: &Body<'a>, operand: &Operand, is_generic: bool) -> Option<Address<'a>> {
    let (base, offset) = body.base_and_offset(operand)?;
    let register_bytes = base.register().map(|it| body.declaration(it).bytes);
    matches!(register_bytes, None | Some(4 | 8)).then(|| Address {
        base: body.text(base.span),
        register_bytes,
        offset,
        is_generic,
    })
}
