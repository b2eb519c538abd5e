//! The body of one function, with its registers and labels resolved.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::cursor::Cursor;
use crate::error::Result;
use crate::instruction::{Guard, Instruction, Meaning, Operand, Register, Shape, Term};
use crate::lexer::Token;
use crate::location::Location;
use crate::module::{Function, Module};
use crate::opcode::{Class, Opcode, leading_word};
use crate::scope::{MAX_DEPTH, MAX_REGISTERS, ScopeId, Scopes};
use crate::span::Span;
use crate::variable::{Space, Variable};

/// Each use of a table counts for all its entries.
const MAX_JUMPS: usize = 1 << 22;

#[derive(Debug, Default)]
pub struct Body<'a> {
    pub source: &'a str,
    /// The statements, without the function's braces.
    pub span: Span,
    pub instructions: Vec<Instruction<'a>>,
    pub labels: Vec<Label<'a>>,
    pub locations: Vec<Location>,
    /// What the body declares in every space but `.reg`.
    pub variables: Vec<Variable<'a>>,
    pub register_count: usize,
    /// Its parameters, labels and variables, the last with their indices. It has no registers.
    names: FxHashMap<&'a str, Option<usize>>,
    /// Each `.reg` declaration with its first register, in ascending order.
    registers: Vec<(Register, Variable<'a>)>,
    /// The scopes that its own holds directly, with their braces, in order.
    scopes: Vec<Span>,
    /// The index of the instruction after each `.pragma "nounroll"`.
    no_unrolls: Vec<usize>,
    /// Pairs of a branch and a place it can go, both as instruction indices, in ascending order.
    pub(crate) jumps: Vec<(usize, usize)>,
    pub(crate) operands: Vec<Operand>,
    pub(crate) terms: Vec<Term>,
}

#[derive(Debug)]
pub struct Label<'a> {
    pub name: &'a str,
    /// With its colon.
    pub span: Span,
    /// The index of the instruction that follows.
    pub position: usize,
    /// Whether code or a directive uses it. Other labels only serve debug information.
    pub is_used: bool,
}

impl<'a> Body<'a> {
    /// Parses the body of `function`. A declaration has an empty one.
    pub fn parse(module: &Module<'a>, function: &Function<'a>) -> Result<Self> {
        let source = module.source;
        let span = function.body.map_or(Span::at(function.signature.end), Span::inside);
        let mut parser = Parser {
            module,
            cursor: Cursor::new(source, span),
            body: Self { source, span, ..Self::default() },
            scopes: Scopes::new(),
            branches: Vec::new(),
            tables: FxHashMap::default(),
        };
        for parameter in function.results.iter().chain(&function.parameters) {
            if parameter.space == Space::Register {
                parser.declare(parameter.clone())?;
            } else {
                parser.body.names.insert(parameter.name, None);
                parser.scopes.declare_symbol(parameter.name);
            }
        }
        while parser.cursor.token != Token::End {
            parser.statement()?;
        }
        parser.finish()
    }

    pub fn declaration(&self, register: Register) -> &Variable<'a> {
        &self.declared(register).1
    }

    /// Its name, in the scope that declares it.
    pub fn name(&self, register: Register) -> String {
        let (first, declared) = self.declared(register);
        let number = declared.series.map(|_| (register.0 - first.0).to_string());
        declared.name.to_owned() + &number.unwrap_or_default()
    }

    fn declared(&self, register: Register) -> &(Register, Variable<'a>) {
        &self.registers[self.registers.partition_point(|(first, _)| *first <= register) - 1]
    }

    /// The outermost pair of braces inside the body that holds `offset`.
    pub fn scope_around(&self, offset: u32) -> Option<Span> {
        let next = self.scopes.get(self.scopes.partition_point(|it| it.end <= offset));
        next.copied().filter(|it| it.start < offset)
    }

    /// Whether a parameter, variable or label of its own has this name.
    pub fn declares(&self, name: &str) -> bool {
        self.names.contains_key(name)
    }

    /// The first of its own variables that has this name.
    pub fn variable(&self, name: &str) -> Option<&Variable<'a>> {
        Some(&self.variables[(*self.names.get(name)?)?])
    }

    /// Whether `.pragma "nounroll"` stands before any of these instructions.
    pub fn forbids_unrolling(&self, instructions: Range<usize>) -> bool {
        let first = self.no_unrolls.partition_point(|&it| it < instructions.start);
        self.no_unrolls.get(first).is_some_and(|it| instructions.contains(it))
    }

    /// Where a branch can go, as instruction indices.
    pub fn targets(&self, branch: usize) -> impl Iterator<Item = usize> {
        let jumps = self.jumps[self.jumps.partition_point(|it| it.0 < branch)..].iter();
        jumps.take_while(move |it| it.0 == branch).map(|it| it.1)
    }
}

struct Parser<'a, 'm> {
    module: &'m Module<'a>,
    cursor: Cursor<'a>,
    body: Body<'a>,
    scopes: Scopes<'a>,
    /// Each branch's index, scope and label, kept until the labels after it are known.
    branches: Vec<(usize, ScopeId, Span)>,
    /// The entries of each `.branchtargets`, by the index of its label. `L<2>` is `L0` and `L1`.
    tables: FxHashMap<usize, Vec<(Span, Option<u64>)>>,
}

impl<'a> Parser<'a, '_> {
    fn statement(&mut self) -> Result<()> {
        let first = self.cursor.span;
        match self.cursor.token {
            Token::Punctuation(b'{') if self.scopes.depth == MAX_DEPTH => {
                return Err(self.cursor.error(first, format!("scopes nest past {MAX_DEPTH} deep")));
            }
            Token::Punctuation(b'{') => {
                self.body.scopes.extend((self.scopes.depth == 0).then_some(first));
                self.scopes.open();
            }
            Token::Punctuation(b'}') => {
                self.body.scopes.last_mut().into_iter().for_each(|it| it.end = first.end);
                self.scopes.close();
            }
            Token::Punctuation(b';') => {}
            Token::Punctuation(b'@') => {
                let guard = self.guard()?;
                self.cursor.take(Token::Word, "an instruction")?;
                return self.instruction(first, Some(guard));
            }
            Token::Word => {
                self.cursor.advance();
                let is_label = self.cursor.eat(b':');
                return if is_label { self.label(first) } else { self.instruction(first, None) };
            }
            Token::Directive => return self.directive(),
            _ => return Err(self.cursor.expected("an instruction, a label or a directive")),
        }
        self.cursor.advance();
        Ok(())
    }

    fn directive(&mut self) -> Result<()> {
        if matches!(self.cursor.text(), ".loc" | ".file") {
            if self.cursor.advance() == ".loc" {
                let position = self.body.instructions.len();
                self.body.locations.extend(Location::parse(&mut self.cursor, position));
            }
            self.cursor.skip_arguments();
            return Ok(());
        }
        if self.cursor.text() == ".pragma" {
            self.cursor.advance();
            let is_no_unroll = self.cursor.text() == "\"nounroll\"";
            self.body.no_unrolls.extend(is_no_unroll.then_some(self.body.instructions.len()));
            return self.cursor.skip_statement();
        }
        if self.cursor.text() == ".extern" {
            self.cursor.advance();
        }
        if !Variable::starts_with(self.cursor.text()) {
            return self.cursor.skip_statement();
        }
        Variable::parse_statement(&mut self.cursor)?.into_iter().try_for_each(|it| self.declare(it))
    }

    fn declare(&mut self, variable: Variable<'a>) -> Result<()> {
        if variable.space != Space::Register {
            let index = self.body.names.entry(variable.name).or_default();
            index.get_or_insert(self.body.variables.len());
            self.scopes.declare_symbol(variable.name);
            self.body.variables.push(variable);
            return Ok(());
        }
        let first = self.scopes.declare_registers(&variable).ok_or_else(|| {
            let message = format!("a function is limited to {MAX_REGISTERS} registers");
            self.cursor.error(variable.span, message)
        })?;
        self.body.registers.push((first, variable));
        Ok(())
    }

    fn label(&mut self, name_span: Span) -> Result<()> {
        let (name, index) = (self.body.text(name_span), self.body.labels.len());
        self.scopes.declare_label(name, index);
        self.body.names.entry(name).or_default();
        self.body.labels.push(Label {
            name,
            span: name_span.to(self.cursor.previous),
            position: self.body.instructions.len(),
            is_used: matches!(
                self.cursor.text(),
                ".branchtargets" | ".calltargets" | ".callprototype"
            ),
        });
        if self.cursor.text() == ".branchtargets" {
            let mut entries = Vec::new();
            while entries.is_empty() || self.cursor.at(b',') {
                self.cursor.advance();
                self.cursor.take(Token::Word, "a label")?;
                entries.push((self.cursor.previous, self.cursor.series()?));
            }
            self.cursor.require(b';')?;
            self.tables.insert(index, entries);
        }
        Ok(())
    }

    fn guard(&mut self) -> Result<Guard> {
        self.cursor.require(b'@')?;
        let negated = self.cursor.eat(b'!');
        let predicate = self.scopes.register(self.cursor.text());
        let predicate = predicate.ok_or_else(|| self.cursor.expected("a declared predicate"))?;
        self.cursor.advance();
        Ok(Guard { predicate, negated, span: self.cursor.previous })
    }

    /// Parses the rest of an instruction whose opcode the cursor has just passed.
    fn instruction(&mut self, first: Span, guard: Option<Guard>) -> Result<()> {
        let mut opcode_span = self.cursor.previous;
        while self.cursor.token == Token::Directive {
            opcode_span.end = self.cursor.span.end;
            self.cursor.advance();
        }
        let opcode = Opcode::new(self.body.text(opcode_span));
        let start = self.body.operands.len() as u32;
        let mut more = !self.cursor.at(b';');
        while more {
            self.operand()?;
            more = self.cursor.eat(b',');
        }
        let last = self.cursor.previous;
        self.cursor.require(b';')?;
        if matches!(opcode.class, Class::Branch | Class::BranchTable) {
            self.branches.push((self.body.instructions.len(), self.scopes.current, last));
        }
        let (span, operands) =
            (first.to(self.cursor.previous), start..self.body.operands.len() as u32);
        self.body.instructions.push(Instruction { span, guard, opcode, opcode_span, operands });
        Ok(())
    }

    fn operand(&mut self) -> Result<()> {
        let (first, start) = (self.cursor.span, self.body.terms.len() as u32);
        let mut shape = match self.cursor.token {
            Token::Punctuation(b'[') => Shape::Address,
            Token::Punctuation(b'{') => Shape::Vector,
            Token::Punctuation(b'(') => Shape::List,
            Token::Punctuation(b',' | b';') => return Err(self.cursor.expected("an operand")),
            _ => Shape::Expression,
        };
        let (mut depth, mut after_term) = (0_u32, false);
        loop {
            let token = self.cursor.token;
            let is_term = matches!(token, Token::Word | Token::Number);
            match token {
                Token::Word | Token::Number if after_term => {
                    return Err(self.cursor.expected("`,` or `;`"));
                }
                Token::Word | Token::Number => self.term(),
                Token::Punctuation(b',' | b';') if depth == 0 => break,
                Token::Punctuation(b'[') if depth == 0 => (shape, depth) = (Shape::Address, 1),
                Token::Punctuation(b'[' | b'{' | b'(') => depth += 1,
                Token::Punctuation(b']' | b'}' | b')') if depth > 0 => depth -= 1,
                Token::Punctuation(b']' | b'}' | b')' | b';' | b'@')
                | Token::String
                | Token::Invalid
                | Token::End => {
                    let missing = if depth == 0 { "`;`" } else { "a closing bracket" };
                    return Err(self.cursor.expected(missing));
                }
                Token::Punctuation(_) | Token::Directive => {}
            }
            after_term = is_term;
            self.cursor.advance();
        }
        let is_single = after_term && first == self.cursor.previous;
        self.body.operands.push(Operand {
            span: first.to(self.cursor.previous),
            shape: if is_single { Shape::Single } else { shape },
            terms: start..self.body.terms.len() as u32,
        });
        Ok(())
    }

    fn term(&mut self) {
        let (text, mut span) = (self.cursor.text(), self.cursor.span);
        // A register's term leaves out a selector such as `.x` or `.b0`.
        let name = leading_word(text);
        let is_declared = || self.scopes.has_symbol(text) || self.module.space_of(text).is_some();
        let meaning = if self.cursor.token == Token::Number || text == "WARP_SZ" {
            Meaning::Number
        } else if let Some(register) = self.scopes.register(name) {
            span.end = span.start + name.len() as u32;
            Meaning::Register(register)
        } else if text.starts_with('%') && !is_declared() {
            Meaning::Special
        } else {
            Meaning::Symbol
        };
        self.body.terms.push(Term { span, meaning });
    }

    fn finish(self) -> Result<Body<'a>> {
        let Self { cursor, mut body, scopes, branches, tables, .. } = self;
        body.register_count = scopes.register_count as usize;
        for (branch, scope, target) in branches {
            let resolve = |span: Span, name: &str| {
                let missing = || cursor.error(span, format!("no label is named `{name:.80}`"));
                scopes.label(scope, name).ok_or_else(missing)
            };
            let table = tables.get(&resolve(target, body.text(target))?);
            for &(span, series) in table.map_or(&[(target, None)][..], Vec::as_slice) {
                let stem = body.text(span);
                for number in 0..series.unwrap_or(1) {
                    let numbered = series.map(|_| format!("{stem}{number}"));
                    let label =
                        &mut body.labels[resolve(span, numbered.as_deref().unwrap_or(stem))?];
                    label.is_used = true;
                    body.jumps.push((branch, label.position));
                }
                if body.jumps.len() > MAX_JUMPS {
                    let message = format!("a function is limited to {MAX_JUMPS} ways to branch");
                    return Err(cursor.error(target, message));
                }
            }
        }
        Ok(body)
    }
}
