//! Writes the code around snippets: their inputs, and what runs at each end of a thread.

use std::sync::Arc;

use smcc_abi::probe::{Hook, Site};

use super::capture::Capture;
use super::counters::{self, Choice, CounterSet};
use super::job::Job;
use super::reach::{Carried, Reach};
use super::sites::Sites;
use super::snippet::{Input, Snippet};
use crate::analysis::probe_code;
use crate::template::{code, emit, expand};

/// How threads leave a function.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    /// They return to a caller, or else exit as [`Self::Apart`] do.
    Return,
    /// They all go to one place at the kernel's end, and can wait there.
    Together,
    /// A barrier or a collective may be waiting for them to exit. So each way out has its own copy
    /// of the last probes: in a shared one, ptxas would have lanes wait for the rest of their warp.
    Apart,
}

pub(super) struct Writer<'w> {
    pub job: &'w Job<'w>,
    pub sites: &'w Sites,
    pub sets: &'w [CounterSet<'w>],
    pub ending: Ending,
    /// Learns what the code needs.
    pub reach: Reach,
    /// The most that a snippet has needed.
    pub stack_bytes: u64,
}

impl Writer<'_> {
    /// What a kernel runs first.
    pub fn start(&mut self, site: Option<&Site>) -> String {
        let (mut first, mut text) = (String::new(), String::new());
        if self.ending == Ending::Apart && self.job.has(&Hook::BlockEnd) {
            self.reach.carried.insert(Carried::LiveThreads);
            first += &fill(include_str!("device/count_threads.ptx"), "");
        }
        if let Some(site) = site {
            for snippet in self.snippets(&Hook::BlockStart) {
                first += &self.leaving_by_exits(&snippet, &snippet.code, site, &[]);
            }
            for snippet in self.snippets(&Hook::Entry) {
                text += &self.probe(&(snippet, None), site, &Capture::default(), false);
            }
        }
        if first.is_empty() {
            return text;
        }
        // Every thread is here, so the barrier is free whatever use the kernel makes of it.
        marked(&fill(include_str!("device/first.ptx"), &first)) + "\tbar.sync \t0;\n" + &text
    }

    /// A probe in the kernel's way. `may_meet_label` says that a label may follow it.
    pub fn probe(
        &mut self,
        choice: &Choice,
        site: &Site,
        capture: &Capture,
        may_meet_label: bool,
    ) -> String {
        let (snippet, set) = choice;
        self.stack_bytes = self.stack_bytes.max(snippet.stack_bytes);
        let code =
            set.map_or_else(|| snippet.code.clone(), |it| counters::rename(&snippet.code, it));
        let mut text = self.leaving_by_exits(snippet, &code, site, &capture.values);
        // Where a branch joins at the head of a loop, ptxas does not bring its lanes together
        // again. So the join gets an instruction of its own, which waits for no lane. To wait for
        // those that came in together could hang: if others have joined them, ptxas takes one
        // lane's mask for all.
        let has_branch = |code: &str| code.contains("bra") || code.contains("brx");
        let rejoins = has_branch(&text) || (may_meet_label && capture.condition.is_some());
        if let Some(condition) = &capture.condition {
            text = format!("\t@!{condition} bra \t$smcc_probe_skip;\n{text}$smcc_probe_skip:\n");
        }
        if rejoins {
            text += "\t.reg .b32 \t%smcc_probe_group;\n\tactivemask.b32 \t%smcc_probe_group;\n\
                     \tbar.warp.sync \t%smcc_probe_group;\n";
        }
        marked(&text)
    }

    /// The programs that run at each exit of a thread.
    pub fn exit(&mut self, site: &Site) -> String {
        let text = self.at_end(&Hook::Exit, site);
        marked(&text)
    }

    /// Adds the counters to the maps.
    pub fn flush(&mut self) -> String {
        let sets = self.sets.iter().enumerate();
        let of_set = |(index, set): (usize, &CounterSet<'_>)| {
            let inputs = set.snippet.inputs.iter().filter(|it| it.is_steady());
            self.with_inputs(inputs, &counters::rename(&set.snippet.flush, index), set.site, &[])
        };
        marked(&String::from_iter(sets.map(of_set)))
    }

    /// What a thread runs after all else, so that one thread runs the programs for the block's end.
    pub fn end_block(&mut self, site: &Site) -> String {
        if !self.job.has(&Hook::BlockEnd) {
            return String::new();
        }
        let probes = self.at_end(&Hook::BlockEnd, site);
        if self.ending == Ending::Together {
            let first = marked(&fill(include_str!("device/first.ptx"), &probes));
            return format!("\tbar.sync \t0;\n{first}");
        }
        self.reach.carried.insert(Carried::LiveThreads);
        marked(&fill(include_str!("device/last.ptx"), &probes))
    }

    /// All that a thread runs before it ends by itself.
    pub fn leave(&mut self, site: Option<&Site>) -> String {
        match site {
            Some(site) => self.exit(site) + &self.flush() + &self.end_block(site),
            None => self.flush(),
        }
    }

    fn snippets(&mut self, hook: &Hook) -> Vec<Arc<Snippet>> {
        let snippets =
            self.job.programs_at(hook).map(|it| self.job.probes.snippet(it, self.job.shape()));
        let snippets = Vec::from_iter(snippets.filter(|it| !it.code.is_empty()));
        self.stack_bytes =
            snippets.iter().map(|it| it.stack_bytes).fold(self.stack_bytes, u64::max);
        snippets
    }

    /// The thread is ending already, so a program that ends it ends only itself.
    fn at_end(&mut self, hook: &Hook, site: &Site) -> String {
        let mut text = String::new();
        for snippet in self.snippets(hook) {
            if snippet.inputs.contains(&Input::Detail) {
                self.reach.carried.insert(Carried::Started);
            }
            let values = [(Input::Detail, Carried::Started.register())];
            let code = catching_exit(&snippet.code, "");
            text += &self.with_inputs(&snippet.inputs, &code, site, &values);
        }
        text
    }

    /// A program that ends the thread sends it through the exit's programs, as any exit does.
    fn leaving_by_exits(
        &mut self,
        snippet: &Snippet,
        code: &str,
        site: &Site,
        values: &[(Input, String)],
    ) -> String {
        let leave = match ends_thread(code) {
            true => self.leave(Some(site)) + "\texit;\n",
            false => String::new(),
        };
        self.with_inputs(&snippet.inputs, &catching_exit(code, &leave), site, values)
    }

    fn with_inputs<'i>(
        &mut self,
        inputs: impl IntoIterator<Item = &'i Input>,
        code: &str,
        site: &Site,
        values: &[(Input, String)],
    ) -> String {
        if code.is_empty() {
            return String::new();
        }
        let mut text = "\t{\n".to_owned();
        for &input in inputs {
            let (register, bits) = (input.register(), input.bits());
            let setting = match input {
                Input::Site => {
                    let first = Carried::Input(input);
                    self.reach.carried.insert(first);
                    format!(
                        "add.u32 \t{register}, {}, {}",
                        first.register(),
                        self.sites.number(site)
                    )
                }
                Input::Line => format!("mov.u32 \t{register}, {}", site.line),
                Input::Address | Input::Detail | Input::Size => {
                    let value = values.iter().find(|it| it.0 == input).map_or("0", |it| &it.1);
                    format!("mov.u{bits} \t{register}, {value}")
                }
                Input::Kernel | Input::Launch | Input::Argument(_) | Input::Maps(_) => {
                    self.reach.carried.insert(Carried::Input(input));
                    continue;
                }
            };
            emit!(text, ".reg .b{bits} \t{register};\n\t{setting};");
        }
        text + code.trim_end() + "\n\t}\n"
    }
}

pub(super) fn ends_thread(code: &str) -> bool {
    code.contains("exit;")
}

/// `code`, which runs `instead` where it would exit.
fn catching_exit(code: &str, instead: &str) -> String {
    if !ends_thread(code) {
        return code.to_owned();
    }
    let code = code.replace("exit;", "bra \t$smcc_probe_quit;");
    format!("{code}\n\tbra \t$smcc_probe_stay;\n$smcc_probe_quit:\n{instead}$smcc_probe_stay:\n")
}

/// `code` in a scope of its own, between the labels by which the partition pass knows a probe.
fn marked(code: &str) -> String {
    match code {
        "" => String::new(),
        _ => format!("\t{{\n{}:\n{code}{}:\n\t}}\n", probe_code::BEGIN, probe_code::END),
    }
}

fn fill(template: &str, probes: &str) -> String {
    let mut text = String::new();
    expand(&code(template), &mut text, &|_, text| *text += probes);
    text
}
