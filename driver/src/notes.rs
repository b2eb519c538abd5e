//! Tells what the passes did to each kernel, and what the probes were to see and will not.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use smcc_abi::probe::Probed;
use smcc_passes::Remark;

use crate::stderr;
use crate::text::demangle;

/// More would scroll off the screen.
const MOST_LINES: usize = 24;

pub struct Notes<'n>(Vec<Note<'n>>);

struct Note<'n> {
    kernel: &'n str,
    /// What its line starts with.
    label: &'static str,
    text: String,
}

impl<'n> Notes<'n> {
    pub fn new(
        remarks: impl IntoIterator<Item = &'n Remark>,
        probed: impl IntoIterator<Item = &'n Probed>,
    ) -> Self {
        let unprobed =
            probed.into_iter().flat_map(|Probed { kernel, entry, omissions, .. }| {
                let refusal = entry.as_ref().err().map(|why| format!("not probed: {why}"));
                let texts = refusal.into_iter().chain(omissions.iter().cloned());
                texts.map(move |text| Note { kernel, label: "smcc:", text })
            });
        let note = |it: &'n Remark| Note {
            kernel: &it.kernel,
            label: "smcc: remark:",
            text: it.to_string(),
        };
        Self(unprobed.chain(remarks.into_iter().map(note)).collect())
    }

    pub fn print_each(&self) {
        stderr::print(String::from_iter(self.0.iter().map(Note::line)));
    }

    /// Where there are many, those that say the same share a line, and the most common comes first.
    pub fn print_briefly(&self) {
        if self.0.len() <= MOST_LINES {
            return self.print_each();
        }
        let mut alike = BTreeMap::new();
        self.0.iter().for_each(|it| alike.entry(&it.text).or_insert((it, 0)).1 += 1);
        let mut alike = Vec::from_iter(alike.into_values());
        alike.sort_by_key(|it| Reverse(it.1));
        let lines = alike.into_iter().map(|(note, count)| match count {
            1 => note.line(),
            _ => format!("{} {count} kernels: {}\n", note.label, note.text),
        });
        stderr::print(String::from_iter(lines) + "smcc: add --remarks to name each kernel\n");
    }
}

impl Note<'_> {
    fn line(&self) -> String {
        format!("{} {}: {}\n", self.label, demangle(self.kernel), self.text)
    }
}
