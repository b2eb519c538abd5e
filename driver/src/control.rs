//! `smcc set`, `pause` and `resume`: edits of the tenant table, on which the tenants act.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fmt::Display;
use std::iter::successors;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args, Parser};
use smcc_abi::settings::{Class, Share, Size};
use smcc_registry::{Registry, TenantTable};

use crate::mps;
use crate::values::{self, Bytes};

#[derive(Args)]
pub struct Target {
    /// The tenant, as `smcc top` names it
    #[arg(value_parser = values::name())]
    pub name: String,
}

#[derive(Parser)]
pub struct Changes {
    #[command(flatten)]
    first: Change,
    /// Another tenant and its options, and so on. All change at once, or none does
    #[arg(trailing_var_arg = true, value_name = "NAME OPTIONS")]
    rest: Vec<OsString>,
}

#[derive(Args)]
#[group(skip)]
#[command(group = ArgGroup::new("terms").required(true).multiple(true))]
struct Change {
    #[command(flatten)]
    target: Target,
    /// Its own SMs: a count such as 64, or a share such as 25%
    #[arg(long, group = "terms", value_parser = values::word(str::parse::<Size>))]
    sms: Option<Size>,
    /// How it shares with its neighbours
    #[arg(long, group = "terms", value_parser = values::one_of::<Class>())]
    class: Option<Class>,
    /// What neighbours may add to a latency tenant's time, such as 5%
    #[arg(long, group = "terms", value_name = "SHARE", value_parser = values::word(str::parse::<Share>))]
    slowdown: Option<Share>,
    /// Its cap on memory bandwidth: a share such as 30%, or off
    #[arg(long, group = "terms", value_name = "SHARE", value_parser = values::word(cap::<Share>))]
    bandwidth: Option<Cap<Share>>,
    /// Its cap on the memory of each GPU: a size such as 20G, or off
    #[arg(long, group = "terms", value_name = "SIZE", value_parser = values::word(cap::<Bytes>))]
    memory: Option<Cap<Bytes>>,
}

type Cap<T> = Option<T>;

fn cap<T: FromStr<Err: Display>>(text: &str) -> Result<Cap<T>, String> {
    (text != "off").then(|| text.parse()).transpose().map_err(|hint| format!("{hint}, or off"))
}

pub fn set(changes: Changes) -> Result<()> {
    let parse = |words: &[OsString]| Changes::parse_from([&["smcc set".into()], words].concat());
    let next = |it: &Changes| (!it.rest.is_empty()).then(|| parse(&it.rest));
    let changes = Vec::from_iter(successors(Some(changes), next).map(|it| it.first));
    let mut names = HashSet::new();
    for Change { target: Target { name }, .. } in &changes {
        ensure!(names.insert(name), "{name} is named twice: give all its options together");
    }
    edit(&open()?, |table| {
        for Change { target, class, slowdown, bandwidth, memory, .. } in &changes {
            let terms = &mut table.named(&target.name)?.terms;
            terms.class = class.unwrap_or(terms.class);
            terms.slowdown = slowdown.or(terms.slowdown);
            terms.bandwidth = bandwidth.unwrap_or(terms.bandwidth);
            terms.memory = memory.map_or(terms.memory, |cap| cap.map(|it| it.0));
        }
        let sizes = changes.iter().filter_map(|it| Some((&*it.target.name, it.sms?)));
        table.resize(&Vec::from_iter(sizes))
    })
}

pub fn pause(target: &Target, is_paused: bool) -> Result<()> {
    edit(&open()?, |table| table.named(&target.name).map(|it| it.is_paused = is_paused))
}

pub fn open() -> Result<Registry> {
    let registry = Registry::open(smcc_registry::default_folder());
    match std::env::var_os(smcc_registry::VARIABLE) {
        Some(_) => registry.context(smcc_registry::VARIABLE),
        None => Ok(registry?),
    }
}

/// Clears away the tenants that have ended, and returns those that are left.
pub fn sweep(registry: &Registry) -> Result<TenantTable> {
    edit(registry, |table| Ok(table.clone()))
}

/// There is no daemon of smcc's to notice that a tenant has died, so every edit tidies up.
pub fn edit<T>(
    registry: &Registry,
    change: impl FnOnce(&mut TenantTable) -> smcc_registry::Result<T>,
) -> Result<T> {
    Ok(registry.edit(|table| {
        mps::stop_unused(registry, table);
        change(table)
    })?)
}
