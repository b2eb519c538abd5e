//! The top level of a PTX file.

use rustc_hash::FxHashMap;

use crate::cursor::Cursor;
use crate::error::{ParseError, Result};
use crate::lexer::Token;
use crate::span::Span;
use crate::variable::{Space, Variable, skip_attribute};

const LINKAGES: [&str; 4] = [".visible", ".weak", ".extern", ".common"];

#[derive(Debug)]
pub struct Module<'a> {
    pub source: &'a str,
    /// The PTX ISA version, as major and minor.
    pub version: (u32, u32),
    /// The number in the target's name: 90 for `sm_90a`.
    pub architecture: u32,
    /// Whether its target says `debug`, as under `nvcc -G`.
    pub is_debug: bool,
    pub address_bits: u64,
    /// Everything in the source but white space and comments, in order.
    pub items: Vec<(Span, Item<'a>)>,
    spaces: FxHashMap<&'a str, Space>,
}

#[derive(Debug)]
pub enum Item<'a> {
    Function(Function<'a>),
    Variables(Vec<Variable<'a>>),
    /// `.alias name, target;`
    Alias {
        name: &'a str,
        target: &'a str,
    },
    /// `.file`, with its path as written between the quotes.
    File {
        index: u64,
        path: &'a str,
    },
    /// A `.section` of debug information, and its contents with their braces.
    Section {
        name: &'a str,
        contents: Span,
    },
    /// The header and pragmas.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FunctionKind {
    Kernel,
    Device,
}

#[derive(Debug)]
pub struct Function<'a> {
    pub kind: FunctionKind,
    /// `.visible`, `.weak`, `.extern`, or empty.
    pub linkage: &'a str,
    /// From `.entry` or `.func` to the last directive: all but the linkage and the body.
    pub signature: Span,
    pub name: &'a str,
    pub name_span: Span,
    pub results: Vec<Variable<'a>>,
    pub parameters: Vec<Variable<'a>>,
    /// The parameters with their parentheses; empty, just after the name, if those are left out.
    pub parameter_list: Span,
    pub directives: Vec<Directive<'a>>,
    /// The body with its braces. A declaration has none.
    pub body: Option<Span>,
}

/// A directive between a function's parameters and its body, such as `.maxntid 256, 1, 1`.
#[derive(Debug)]
pub struct Directive<'a> {
    pub name: &'a str,
    pub span: Span,
}

impl<'a> Module<'a> {
    /// Parses the items of `source`, stepping over function bodies.
    pub fn parse(source: &'a str) -> Result<Self> {
        let end = u32::try_from(source.len())
            .map_err(|_| ParseError::new(source, 0, "a module is limited to 4 GiB"))?;
        let mut cursor = Cursor::new(source, Span { start: 0, end });
        if cursor.text() != ".version" {
            return Err(cursor.expected("`.version`, which starts a PTX module"));
        }
        let (version, architecture, items, spaces) = Default::default();
        let mut module = Self {
            source,
            version,
            architecture,
            is_debug: false,
            address_bits: 32,
            items,
            spaces,
        };
        while cursor.token != Token::End {
            let first = cursor.span;
            let item = module.parse_item(&mut cursor)?;
            module.items.push((first.to(cursor.previous), item));
        }
        module.spaces = module.variables().map(|it| (it.name, it.space)).collect();
        Ok(module)
    }

    pub fn functions(&self) -> impl Iterator<Item = &Function<'a>> {
        self.items.iter().filter_map(|(_, item)| match item {
            Item::Function(function) => Some(function),
            _ => None,
        })
    }

    /// The kernels that the module defines.
    pub fn kernels(&self) -> impl Iterator<Item = &Function<'a>> {
        self.functions().filter(|it| it.kind == FunctionKind::Kernel && it.body.is_some())
    }

    pub fn variables(&self) -> impl Iterator<Item = &Variable<'a>> {
        self.items.iter().flat_map(|(_, item)| match item {
            Item::Variables(variables) => variables.as_slice(),
            _ => &[],
        })
    }

    /// The state space of the variable of that name.
    pub fn space_of(&self, variable: &str) -> Option<Space> {
        self.spaces.get(variable).copied()
    }

    fn parse_item(&mut self, cursor: &mut Cursor<'a>) -> Result<Item<'a>> {
        let linkage = if LINKAGES.contains(&cursor.text()) { cursor.advance() } else { "" };
        if cursor.eat(b';') {
            return Ok(Item::Other);
        }
        if cursor.token != Token::Directive {
            return Err(cursor.expected("a directive"));
        }
        match cursor.text() {
            ".entry" | ".func" => return Function::parse(cursor, linkage).map(Item::Function),
            first if Variable::starts_with(first) => {
                return Variable::parse_statement(cursor).map(Item::Variables);
            }
            _ => {}
        }
        match cursor.advance() {
            ".version" => {
                let number = cursor.text().split_once('.');
                self.version = number
                    .and_then(|(major, minor)| major.parse().ok().zip(minor.parse().ok()))
                    .ok_or_else(|| cursor.expected("a version such as 8.0"))?;
                cursor.advance();
                if cursor.text() != ".target" {
                    return Err(cursor.expected("`.target`"));
                }
            }
            ".target" => loop {
                let target = cursor.take(Token::Word, "a target")?;
                self.is_debug |= target == "debug";
                if let Some(("sm" | "compute", name)) = target.split_once('_') {
                    self.architecture = name.trim_end_matches(['a', 'f']).parse().unwrap_or(0);
                }
                if !cursor.eat(b',') {
                    break;
                }
            },
            ".address_size" if matches!(cursor.text(), "32" | "64") => {
                self.address_bits = cursor.integer()?
            }
            ".address_size" => return Err(cursor.expected("32 or 64")),
            ".file" => {
                let (index, path) = (cursor.eat_integer(), cursor.text().trim_matches('"'));
                cursor.skip_arguments();
                return Ok(index.map_or(Item::Other, |index| Item::File { index, path }));
            }
            ".loc" => cursor.skip_arguments(),
            ".section" => {
                let name = cursor.advance();
                return Ok(Item::Section { name, contents: cursor.skip_braces()? });
            }
            ".alias" => {
                let name = cursor.take(Token::Word, "a name")?;
                cursor.require(b',')?;
                let target = cursor.take(Token::Word, "a function's name")?;
                cursor.require(b';')?;
                return Ok(Item::Alias { name, target });
            }
            _ => cursor.skip_statement()?,
        }
        Ok(Item::Other)
    }
}

impl<'a> Function<'a> {
    pub fn directive(&self, name: &str) -> Option<&Directive<'a>> {
        self.directives.iter().find(|directive| directive.name == name)
    }

    fn parse(cursor: &mut Cursor<'a>, linkage: &'a str) -> Result<Self> {
        let keyword = cursor.span;
        let kind =
            if cursor.advance() == ".entry" { FunctionKind::Kernel } else { FunctionKind::Device };
        if cursor.text() == ".attribute" {
            cursor.advance();
            skip_attribute(cursor)?;
        }
        let (results, _) = parse_parameters(cursor)?;
        let name = cursor.take(Token::Word, "a function's name")?;
        let name_span = cursor.previous;
        let (parameters, parameter_list) = parse_parameters(cursor)?;
        let mut directives = Vec::new();
        while cursor.token == Token::Directive && !starts_item(cursor.text()) {
            let first = cursor.span;
            let name = cursor.advance();
            cursor.skip_arguments();
            if name == ".pragma" {
                cursor.require(b';')?;
            }
            directives.push(Directive { name, span: first.to(cursor.previous) });
        }
        let signature = keyword.to(cursor.previous);
        // A declaration needs no semicolon before the next item.
        let is_declaration = cursor.eat(b';') || starts_item(cursor.text());
        let body = if is_declaration { None } else { Some(cursor.skip_braces()?) };
        Ok(Self {
            kind,
            linkage,
            signature,
            name,
            name_span,
            results,
            parameters,
            parameter_list,
            directives,
            body,
        })
    }
}

fn starts_item(directive: &str) -> bool {
    LINKAGES.contains(&directive)
        || matches!(directive, ".entry" | ".func" | ".alias" | ".file" | ".section")
        || Variable::starts_with(directive)
}

fn parse_parameters<'a>(cursor: &mut Cursor<'a>) -> Result<(Vec<Variable<'a>>, Span)> {
    let (open, mut parameters) = (cursor.span, Vec::new());
    if !cursor.eat(b'(') {
        return Ok((parameters, Span::at(cursor.previous.end)));
    }
    while !cursor.eat(b')') {
        if !parameters.is_empty() {
            cursor.require(b',')?;
        }
        parameters.push(Variable::parse(cursor)?);
    }
    Ok((parameters, open.to(cursor.previous)))
}
