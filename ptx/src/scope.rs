//! Name resolution. Inline assembly and call sequences open `{ }` scopes that reuse names.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::instruction::Register;
use crate::variable::Variable;

/// Far above what compilers emit, and low enough for analyses to keep a table of registers.
pub(crate) const MAX_REGISTERS: u64 = 1 << 24;
/// Resolving a name walks out through the open scopes.
pub(crate) const MAX_DEPTH: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ScopeId(u32);

#[derive(Default)]
struct Scope<'a> {
    parent: Option<ScopeId>,
    /// Single registers by name, and series by their prefix: the first register and the count.
    registers: FxHashMap<(&'a str, IsSeries), (u32, u32)>,
    labels: FxHashMap<&'a str, usize>,
    /// The parameters and variables whose names start with `%`, as special registers' do.
    symbols: FxHashSet<&'a str>,
}

type IsSeries = bool;

pub(crate) struct Scopes<'a> {
    scopes: Vec<Scope<'a>>,
    pub current: ScopeId,
    pub depth: usize,
    pub register_count: u32,
}

impl<'a> Scopes<'a> {
    pub fn new() -> Self {
        Self { scopes: vec![Scope::default()], current: ScopeId(0), depth: 0, register_count: 0 }
    }

    pub fn open(&mut self) {
        self.scopes.push(Scope { parent: Some(self.current), ..Scope::default() });
        self.current = ScopeId(self.scopes.len() as u32 - 1);
        self.depth += 1;
    }

    pub fn close(&mut self) {
        if let Some(parent) = self.innermost().parent {
            self.current = parent;
            self.depth -= 1;
        }
    }

    /// Returns the first register of the declaration, or nothing past [`MAX_REGISTERS`].
    pub fn declare_registers(&mut self, variable: &Variable<'a>) -> Option<Register> {
        let (first, count) = (self.register_count, variable.series.unwrap_or(1));
        if count > MAX_REGISTERS - u64::from(first) {
            return None;
        }
        self.register_count += count as u32;
        let key = (variable.name, variable.series.is_some());
        self.innermost().registers.insert(key, (first, count as u32));
        Some(Register(first))
    }

    pub fn declare_label(&mut self, name: &'a str, index: usize) {
        self.innermost().labels.insert(name, index);
    }

    pub fn declare_symbol(&mut self, name: &'a str) {
        self.innermost().symbols.extend(name.starts_with('%').then_some(name));
    }

    pub fn has_symbol(&self, name: &str) -> bool {
        self.outward(self.current).any(|scope| scope.symbols.contains(name))
    }

    pub fn register(&self, name: &'a str) -> Option<Register> {
        let digits = name.bytes().rev().take_while(u8::is_ascii_digit).count();
        let (prefix, number) = name.split_at(name.len() - digits);
        let number = number.parse::<u32>().ok();
        self.outward(self.current).find_map(|scope| {
            let in_series = number.and_then(|number| {
                let &(first, count) = scope.registers.get(&(prefix, true))?;
                (number < count).then(|| first + number)
            });
            in_series.or_else(|| Some(scope.registers.get(&(name, false))?.0)).map(Register)
        })
    }

    pub fn label(&self, from: ScopeId, name: &str) -> Option<usize> {
        self.outward(from).find_map(|scope| scope.labels.get(name).copied())
    }

    fn innermost(&mut self) -> &mut Scope<'a> {
        &mut self.scopes[self.current.0 as usize]
    }

    fn outward(&self, from: ScopeId) -> impl Iterator<Item = &Scope<'a>> {
        let scope = |id: ScopeId| &self.scopes[id.0 as usize];
        std::iter::successors(Some(scope(from)), move |inner| inner.parent.map(scope))
    }
}
