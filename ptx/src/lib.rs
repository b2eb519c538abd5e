//! PTX syntax and analyses. No I/O, no CUDA, no LLVM.
//!
//! Nothing here prints PTX from a tree. Every node is a [`Span`] of the source, and a rewrite is a
//! list of [`Edits`] to that source, so whatever a pass leaves alone survives byte for byte.
//!
//! Parsing has two levels: [`Module::parse`] finds the items and steps over function bodies, and
//! [`Body::parse`] reads one body. Callers can therefore take the bodies in parallel.

#![forbid(unsafe_code)]

mod body;
mod call_graph;
mod cursor;
mod edit;
mod error;
mod flow_graph;
mod graph;
mod instruction;
mod lexer;
mod liveness;
mod location;
mod loops;
mod module;
mod opcode;
mod post_dominators;
mod scope;
mod span;
mod uniformity;
mod uses;
mod variable;
mod worklist;

pub use body::{Body, Label};
pub use call_graph::{CallGraph, FunctionId};
pub use edit::Edits;
pub use error::ParseError;
pub use flow_graph::{FlowGraph, Node};
pub use instruction::{Call, Guard, Instruction, Meaning, Operand, Register, Shape, Term};
pub use lexer::signed_integer;
pub use liveness::Liveness;
pub use location::{Location, Place};
pub use loops::{Loop, LoopId, Loops};
pub use module::{Directive, Function, FunctionKind, Item, Module};
pub use opcode::{Class, Opcode};
pub use post_dominators::PostDominators;
pub use span::Span;
pub use uniformity::{Rows, Uniformity, Variance};
pub use uses::Uses;
pub use variable::{Space, Variable};
