//! Works out what the `.ci` files have to declare here, because Charm++ leaves it to the C++: that a group is a map, that
//! an entry takes a section's handle, and that one takes a checkpoint's outcome.

use std::collections::HashSet;

use super::cpp::{self, Call, CppCode};
use super::edit::Edit;
use crate::check::is_section_info;
use crate::compilation::Compilation;
use crate::diagnostic::Diagnostic;
use crate::source::{SourceMap, Span};
use crate::syntax::ast::{Chare, ChareKind, Entry, Parameter, Statement, Trigger};

const MAP: &str = "`: CkArrayMap` after the group's name";
const HANDLE: &str =
    "a first parameter of type `CkSectionInfo` in the entry and in each `when` for it";
const OUTCOME: &str = "a parameter of type `Checkpointed` in the entry and in each `when` for it";

const OUTCOME_ENTRY: &str = "an entry that takes a `Checkpointed` and goes on to this one";

const HANDLE_USE: &str =
    "send it through `proxy.section(indices)`, and pass the handle to `cx.contribute_to`";
const OUTCOME_USE: &str =
    "pass its callback to `cx.checkpoint`, and look for `Checkpointed::Failed`";

/// One declaration that has to change, or may have to.
pub struct Amendment<'a> {
    span: Span,
    /// Why, as the first line of a warning.
    cause: String,
    /// What to add, and where.
    addition: &'static str,
    /// What the Rust then has to do.
    usage: &'static str,
    /// The edits that make the change, or `None` if it is left to the user.
    pub edits: Option<Vec<Edit<'a>>>,
}

impl Amendment<'_> {
    /// Makes the warning that tells the user of the change, or asks for it.
    pub fn warning(&self, is_made: bool) -> Diagnostic {
        let Self { span, cause, addition, usage, .. } = self;
        Diagnostic::warning(*span, cause).help(match is_made {
            true => format!("the project's copy of this file now has {addition}; {usage}"),
            false => format!("in the project's copy of this file, add {addition}; {usage}"),
        })
    }
}

/// Lists the amendments for a compilation that has no errors.
pub fn find<'a>(compilation: &'a Compilation, code: &CppCode) -> Vec<Amendment<'a>> {
    let Compilation { asts, sources, .. } = compilation;
    let Some(first) = asts.first() else { return Vec::new() };
    let (chares, module) = (cpp::chares(asts).collect(), first.name.span);
    let mut finder = Finder { chares, module, sources, amendments: Vec::new() };
    finder.maps(code);
    finder.section_entries(code);
    finder.checkpoint_callbacks(code);
    let mut seen = HashSet::new();
    finder.amendments.retain(|it| seen.insert((it.span, it.addition)));
    finder.amendments
}

/// The state of the search for amendments.
struct Finder<'a> {
    chares: Vec<&'a Chare>,
    /// The name of the first module, where a warning goes that is of no known chare.
    module: Span,
    sources: &'a SourceMap,
    amendments: Vec<Amendment<'a>>,
}

impl<'a> Finder<'a> {
    fn maps(&mut self, code: &CppCode) {
        let groups =
            self.chares.iter().filter(|it| it.kind == ChareKind::Group && it.bases.is_empty());
        for Chare { name, .. } in groups {
            let (cause, edits) = match code.map_evidence(&name.text) {
                Some(place) => (
                    format!("`{}` is a map, as {place} shows", name.text),
                    Edit::after(name.span, " : CkArrayMap".into(), self.sources).map(|it| vec![it]),
                ),
                None if name.text.ends_with("Map") && !code.has_class(&name.text) => {
                    (format!("`{}` may be a map, but its C++ class was not found", name.text), None)
                }
                None => continue,
            };
            let usage = "its `impl ArrayMap` takes the place of `procNum`";
            self.amendments.push(Amendment { span: name.span, cause, addition: MAP, usage, edits });
        }
    }

    fn section_entries(&mut self, code: &CppCode) {
        let mut add = Vec::new();
        for Call { function, class, argument } in code.section_reads() {
            let reader = self.chare(class).filter(|it| it.kind.is_collection());
            let takes_it = |(chare, entry): &(&Chare, &Entry)| {
                reader.is_none_or(|it| std::ptr::eq(it, *chare))
                    && argument.is_some_and(|name| message(entry) == Some(name))
            };
            let entries: Vec<_> = self.entries_of_collections().filter(takes_it).collect();
            if entries.is_empty() {
                let cause = format!(
                    "{function} reads a section's cookie, and the entry that brings it was not found"
                );
                add.push((reader.map_or(self.module, |it| it.name.span), cause, None));
            }
            for (chare, entry) in entries.into_iter().filter(|(_, it)| it.parameters.len() == 1) {
                let cause = format!(
                    "`{}` is multicast for a section reduction, as {function} shows",
                    entry.name.text
                );
                add.push((entry.name.span, cause, self.handle_edits(chare, entry)));
            }
        }
        if !code.has_files && self.mentions_multicasts() {
            let takes_message = |(_, it): &(_, &Entry)| {
                it.parameters.len() == 1
                    && message(it).is_some()
                    && it.attributes.iter().all(|it| it.name.text != "sync")
            };
            for (_, Entry { name, .. }) in self.entries_of_collections().filter(takes_message) {
                let cause = format!(
                    "`{}` may be multicast for a section reduction, but its C++ was not found",
                    name.text
                );
                add.push((name.span, cause, None));
            }
        }
        let amendment = |(span, cause, edits)| Amendment {
            span,
            cause,
            addition: HANDLE,
            usage: HANDLE_USE,
            edits,
        };
        self.amendments.extend(add.into_iter().map(amendment));
    }

    /// Makes the edits that add a handle. A block may be within several `when`s, so each handle has a name of its own.
    fn handle_edits(&self, chare: &Chare, entry: &Entry) -> Option<Vec<Edit<'a>>> {
        let mut taken = variables(chare);
        self.parameter_edits(chare, entry, |parameters| {
            let message = parameters[0].name.as_ref().map_or("message", |it| &it.text);
            format!("CkSectionInfo {}", fresh(format!("{message}Section"), &mut taken))
        })
    }

    fn checkpoint_callbacks(&mut self, code: &CppCode) {
        let checkpoints = code.checkpoints();
        for &Call { function, class, argument } in &checkpoints {
            // The C++ may serve other modules too.
            if argument.is_some_and(|(chare, _)| self.chare(Some(chare)).is_none()) {
                continue;
            }
            let sharers = checkpoints.iter().filter(|it| it.argument == argument).count();
            let is_shared = argument.is_some_and(|it| code.has_other_use(it, sharers));
            let target = argument.and_then(|(chare, name)| {
                let chare = self.chare(Some(chare))?;
                let entries = chare.entries.iter().filter(|it| it.name.text == name);
                Some((chare, entries.min_by_key(|it| it.parameters.len())?))
            });
            let (span, cause, edits) = match target {
                // An entry that takes `CkCheckpointStatusMsg *` is a callback for any value.
                Some((_, entry)) if !entry.parameters.is_empty() => continue,
                // A new parameter would break its other senders.
                Some((_, Entry { name, .. })) if is_shared => {
                    let cause = format!(
                        "`{}` is the callback of the checkpoint at {function}, and has other uses",
                        name.text
                    );
                    (name.span, cause, None)
                }
                Some((chare, entry)) => {
                    let name = fresh("outcome".into(), &mut variables(chare));
                    (
                        entry.name.span,
                        format!(
                            "`{}` is the callback of the checkpoint at {function}",
                            entry.name.text
                        ),
                        self.parameter_edits(chare, entry, |_| format!("Checkpointed {name}")),
                    )
                }
                None => (
                    self.chare(class).map_or(self.module, |it| it.name.span),
                    format!(
                        "{function} starts a checkpoint, and the entry that it calls back was not found"
                    ),
                    None,
                ),
            };
            self.amendments.push(Amendment {
                span,
                cause,
                addition: if is_shared { OUTCOME_ENTRY } else { OUTCOME },
                usage: OUTCOME_USE,
                edits,
            });
        }
    }

    /// Makes the edits that put a parameter first in an entry and in each `when` for it. `parameter` makes it from the
    /// parameters that are there.
    fn parameter_edits(
        &self,
        chare: &Chare,
        entry: &Entry,
        mut parameter: impl FnMut(&[Parameter]) -> String,
    ) -> Option<Vec<Edit<'a>>> {
        // An override that lacked the parameter would become an overload, with no error.
        let has_namesake =
            |other: &&Chare| other.entries.iter().any(|it| it.name.text == entry.name.text);
        let mut related = self
            .chares
            .iter()
            .copied()
            .filter(|it| self.inherits(it, chare) || self.inherits(chare, it));
        if related.any(|it| has_namesake(&it)) {
            return None;
        }
        let types = |list: &[Parameter]| {
            Vec::from_iter(list.iter().map(|it| it.ty.path.split().1.to_owned()))
        };
        let is_for_it = |when: &&Trigger| {
            when.entry.text == entry.name.text
                && types(&when.parameters) == types(&entry.parameters)
        };
        let mut edits = Vec::new();
        for Trigger { entry, refnum, parameters } in triggers(chare).filter(is_for_it) {
            edits.push(Edit::first_parameter(
                entry,
                *refnum,
                &parameter(parameters),
                self.sources,
            )?);
        }
        edits.push(Edit::first_parameter(
            &entry.name,
            None,
            &parameter(&entry.parameters),
            self.sources,
        )?);
        Some(edits)
    }

    /// Whether `derived` has `base` among its ancestors, going by their names.
    fn inherits(&self, derived: &Chare, base: &Chare) -> bool {
        let (mut seen, mut pending) = (HashSet::new(), vec![derived]);
        while let Some(chare) = pending.pop() {
            let names = chare.bases.iter().map(|it| it.path.split().1);
            pending.extend(
                names.filter(|name| seen.insert(*name)).filter_map(|name| self.chare(Some(name))),
            );
        }
        seen.contains(&*base.name.text)
    }

    fn chare(&self, name: Option<&str>) -> Option<&'a Chare> {
        self.chares.iter().copied().find(|chare| Some(&*chare.name.text) == name)
    }

    fn entries_of_collections(&self) -> impl Iterator<Item = (&'a Chare, &'a Entry)> {
        let collections = self.chares.iter().copied().filter(|it| it.kind.is_collection());
        let all = collections.flat_map(|chare| chare.entries.iter().map(move |it| (chare, it)));
        all.filter(|(chare, entry)| !chare.is_constructor(entry))
    }

    /// Whether the file being ported speaks of sections anywhere, as it does if it has the id of a multicast manager.
    fn mentions_multicasts(&self) -> bool {
        let text = self.sources.file_of(self.module).text.to_lowercase();
        ["mcast", "multicast", "cproxysection", "createsection"]
            .iter()
            .any(|word| text.contains(word))
    }
}

/// Returns the type of the message that an entry takes, perhaps after a section's handle.
fn message(entry: &Entry) -> Option<&str> {
    let last = match &entry.parameters[..] {
        [only] => only,
        [first, last] if is_section_info(first) => last,
        _ => return None,
    };
    let name = last.ty.path.split().1;
    (last.ty.pointers == 1 && !name.starts_with("Ck")).then_some(name)
}

fn triggers(chare: &Chare) -> impl Iterator<Item = &Trigger> {
    let bodies = chare.entries.iter().flat_map(|entry| &entry.body);
    bodies.flat_map(|body| Statement::all(body)).flat_map(Statement::triggers)
}

/// Lists the names of the parameters that a chare's SDAG has, which a new one must not hide.
fn variables(chare: &Chare) -> HashSet<String> {
    let own = chare.entries.iter().filter(|it| it.body.is_some()).flat_map(|it| &it.parameters);
    let all = own.chain(triggers(chare).flat_map(|it| &it.parameters));
    all.filter_map(|it| Some(it.name.as_ref()?.text.clone())).collect()
}

/// Takes `name`, with a number after it if it is taken.
fn fresh(name: String, taken: &mut HashSet<String>) -> String {
    let mut candidates =
        [name.clone()].into_iter().chain((2..).map(|number| format!("{name}{number}")));
    candidates.find(|it| taken.insert(it.clone())).expect("the numbers never end")
}
