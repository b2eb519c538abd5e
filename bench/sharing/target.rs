//! Figures that smcc should reach.

use std::fmt;

use serde::Serialize;
use strum::VariantArray;

pub use crate::common::figure::Bound;
use crate::common::shown;
use crate::team::Arrangement;

#[derive(Serialize)]
pub struct Target {
    name: String,
    figures: Vec<(Arrangement, f64)>,
    must: Option<Bound>,
    goal: Option<Bound>,
    /// The one whose figure is judged.
    subject: Arrangement,
}

impl Target {
    pub fn new(
        name: impl Into<String>,
        figures: impl IntoIterator<Item = (Arrangement, f64)>,
    ) -> Self {
        let figures = figures.into_iter().collect();
        Self { name: name.into(), figures, must: None, goal: None, subject: Arrangement::Smcc }
    }

    pub fn must(self, bound: impl Into<Option<Bound>>) -> Self {
        Self { must: bound.into(), ..self }
    }

    pub fn goal(self, bound: Bound) -> Self {
        Self { goal: Some(bound), ..self }
    }

    pub fn of(self, subject: Arrangement) -> Self {
        Self { subject, ..self }
    }

    fn figure(&self, arrangement: Arrangement) -> Option<f64> {
        self.figures.iter().find(|it| it.0 == arrangement).map(|it| it.1)
    }

    pub fn is_measured(&self) -> bool {
        !self.figures.is_empty()
    }

    pub fn is_missed(&self) -> bool {
        self.meets(self.must) == Some(false)
    }

    fn meets(&self, bound: Option<Bound>) -> Option<bool> {
        Some(bound?.admits(self.figure(self.subject)?))
    }

    fn verdict(&self, bound: Option<Bound>) -> String {
        match (bound, self.meets(bound)) {
            (None, _) => String::new(),
            (Some(bound), None) => bound.to_string(),
            (Some(bound), Some(true)) => format!("{bound}, met"),
            (Some(bound), Some(false)) => format!("{bound}, missed"),
        }
    }
}

pub fn write_table(f: &mut fmt::Formatter<'_>, targets: &[Target]) -> fmt::Result {
    let is_shown = |it: &Arrangement| targets.iter().any(|target| target.figure(*it).is_some());
    let columns: Vec<_> = Arrangement::VARIANTS.iter().copied().filter(is_shown).collect();
    let names: String = columns.iter().map(|it| format!(" {it} |")).collect();
    writeln!(f, "\n| |{names} Must reach | Goal |\n|---|{}---|---|", "--:|".repeat(columns.len()))?;
    for target in targets {
        let cell = |it: &Arrangement| format!(" {} |", shown(target.figure(*it), 2));
        let figures: String = columns.iter().map(cell).collect();
        let [must, goal] = [target.must, target.goal].map(|it| target.verdict(it));
        writeln!(f, "| {} |{figures} {must} | {goal} |", target.name)?;
    }
    Ok(())
}
