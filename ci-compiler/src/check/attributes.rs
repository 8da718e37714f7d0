//! Entry attributes: where each may stand, and which exclude each other.

use self::Attribute::{
    Aggregate, CreateHere, CreateHome, Exclusive, Expedited, Ignored, Immediate, Inline, Local,
    NoKeep, NoTrace, Python, ReductionTarget, Sync, Threaded, Trigger, WhenIdle,
};

use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::model::{self, ChareKind, Manner};
use crate::source::Span;
use crate::syntax::tree::{self, Chare, Entry, Name, Setting};

#[derive(Clone, Copy, PartialEq)]
pub enum Attribute {
    Aggregate,
    CreateHere,
    CreateHome,
    Exclusive,
    Expedited,
    /// One that means nothing here, and is warned about.
    Ignored,
    Immediate,
    Inline,
    Local,
    NoKeep,
    NoTrace,
    Python,
    ReductionTarget,
    Sync,
    Threaded,
    Trigger,
    WhenIdle,
}

const NAMES: [(&str, Attribute); 19] = [
    ("aggregate", Aggregate),
    ("appwork", Ignored),
    ("createhere", CreateHere),
    ("createhome", CreateHome),
    ("exclusive", Exclusive),
    ("expedited", Expedited),
    ("iget", Sync),
    ("immediate", Immediate),
    ("inline", Inline),
    ("local", Local),
    ("memcritical", Ignored),
    ("nokeep", NoKeep),
    ("notrace", NoTrace),
    ("python", Python),
    ("reductiontarget", ReductionTarget),
    ("sync", Sync),
    ("threaded", Threaded),
    ("trigger", Trigger),
    ("whenidle", WhenIdle),
];

/// The settings of `[aggregate]` that give a batch's size, in order of preference.
const BATCH_SIZES: [&str; 2] = ["maxItems", "bufferSize"];
const IGNORED_SETTINGS: [&str; 5] =
    ["numDimensions", "thresholdNumer", "thresholdDenom", "cutoffNumer", "cutoffDenom"];
const DEFAULT_BATCH_SIZE: u32 = 1024;

impl Attribute {
    fn named(name: &Name) -> Result<Self, Diagnostic> {
        let text = name.text.as_str();
        match NAMES.iter().find(|(known, _)| *known == text) {
            Some(&(_, attribute)) => Ok(attribute),
            None if text == "accel" => Err(Diagnostic::unsupported(name.span, "`[accel]` entries")),
            None => Err(Diagnostic::error(name.span, format!("unknown attribute `{text}`"))
                .suggest(text, NAMES.map(|(known, _)| known))),
        }
    }

    /// Whether it may stand, to no effect, on a constructor or a `[local]` entry.
    fn is_hint(self) -> bool {
        matches!(self, Expedited | Ignored | Inline | NoKeep | NoTrace)
    }

    /// Whether it says how a method of the user's is called, which SDAG does not have.
    fn needs_method(self) -> bool {
        matches!(self, Local | Sync | Threaded | WhenIdle)
    }

    /// Each pair is listed under one of the two.
    fn excludes(self, other: Self) -> bool {
        match self {
            Local => other != Local && !other.is_hint(),
            Aggregate => matches!(other, CreateHere | Expedited | Immediate | Inline | Sync),
            CreateHere => other == CreateHome,
            WhenIdle => matches!(other, Sync | Threaded),
            _ => false,
        }
    }

    /// The chares that can have it, in words, unless `kind` is one of them.
    fn misplaced_in(self, kind: ChareKind) -> Option<&'static str> {
        let (fits, wanted) = match self {
            Exclusive | Immediate => (kind == ChareKind::NodeGroup, "a nodegroup"),
            CreateHere | CreateHome => (kind == ChareKind::Array, "an array"),
            Local => (matches!(kind, ChareKind::Array | ChareKind::Group), "an array or a group"),
            Aggregate => (kind.is_collection(), "an array, a group or a nodegroup"),
            _ => return None,
        };
        (!fits).then_some(wanted)
    }
}

/// The known attributes of one entry, each with its syntax.
pub struct Attributes<'a>(Vec<(Attribute, &'a tree::Attribute)>);

impl<'a> Attributes<'a> {
    pub fn of_entry(entry: &'a Entry, chare: &Chare, diagnostics: &mut Diagnostics) -> Self {
        let attributes = Self::read(entry, diagnostics);
        for (position, &(attribute, tree::Attribute { name, .. })) in
            attributes.0.iter().enumerate()
        {
            if let Some(wanted) = attribute.misplaced_in(chare.kind) {
                let message = format!("`[{}]` is only for an entry of {wanted}", name.text);
                diagnostics.push(Diagnostic::error(name.span, message));
            }
            if attribute == Python {
                diagnostics.push(python(name, entry, chare));
            }
            let mut earlier = attributes.0[..position].iter();
            if let Some((_, other)) =
                earlier.find(|(other, _)| attribute.excludes(*other) || other.excludes(attribute))
            {
                let (first, second) = (&other.name.text, &name.text);
                let message = format!("an entry cannot be both `[{first}]` and `[{second}]`");
                diagnostics.push(Diagnostic::error(name.span, message));
            }
        }
        attributes
    }

    pub fn check_constructor(constructor: &'a Entry, diagnostics: &mut Diagnostics) {
        for (attribute, tree::Attribute { name, .. }) in Self::read(constructor, diagnostics).0 {
            let text = &name.text;
            diagnostics.push(match attribute {
                _ if attribute.is_hint() => continue,
                CreateHere | CreateHome => Diagnostic::warning(
                    name.span,
                    format!("`[{text}]` has no effect on a constructor"),
                )
                .help("put it on the entries that may create an element"),
                Threaded => Diagnostic::warning(
                    name.span,
                    "`[threaded]` has no effect on a constructor",
                )
                .help("do the waiting in a `[threaded]` entry, and send that from the constructor"),
                _ => Diagnostic::error(name.span, format!("a constructor cannot be `[{text}]`")),
            });
        }
    }

    /// Keeps the first of any that are repeated.
    fn read(entry: &'a Entry, diagnostics: &mut Diagnostics) -> Self {
        let mut attributes = Self(Vec::new());
        for written in &entry.attributes {
            let Some(attribute) = diagnostics.report(Attribute::named(&written.name)) else {
                continue;
            };
            diagnostics
                .extend(written.settings.iter().filter_map(|it| check_setting(attribute, it)));
            if attribute == Ignored {
                let Name { text, span } = &written.name;
                diagnostics.push(Diagnostic::warning(*span, format!("`[{text}]` has no effect")));
            }
            if !attributes.has(attribute) {
                attributes.0.push((attribute, written));
            }
        }
        diagnostics.extend(entry.stack_size.map(|span| {
            if attributes.has(Threaded) {
                Diagnostic::warning(span, "`stacksize` has no effect: an async fn has no stack")
            } else {
                Diagnostic::error(span, "`stacksize` is only for a `[threaded]` entry")
            }
        }));
        attributes
    }

    /// The attribute as it was written, if it was.
    pub fn get(&self, wanted: Attribute) -> Option<&'a Name> {
        self.0.iter().find(|(attribute, _)| *attribute == wanted).map(|(_, written)| &written.name)
    }

    pub fn has(&self, wanted: Attribute) -> bool {
        self.get(wanted).is_some()
    }

    pub fn manners(&self) -> Vec<Manner> {
        let mut manners = Vec::new();
        for (attribute, written) in &self.0 {
            let manner = match attribute {
                Expedited | Immediate => Manner::Expedited,
                Inline => Manner::Inline,
                Aggregate => Manner::Batched(batch_size(&written.settings)),
                CreateHere => Manner::CreateHere,
                CreateHome => Manner::CreateHome,
                _ => continue,
            };
            if !manners.contains(&manner) {
                manners.push(manner);
            }
        }
        manners
    }

    /// Objects to what does not go with having an SDAG body, or being a trigger by this `cause`.
    pub fn refuse_in_script(&self, entry: &Entry, cause: Option<Span>) -> Vec<Diagnostic> {
        let what = match (&entry.body, cause) {
            (Some(_), _) => "an SDAG entry",
            (None, Some(_)) => "a trigger",
            (None, None) => return Vec::new(),
        };
        let refuse =
            |&(attribute, tree::Attribute { name, .. }): &(Attribute, &tree::Attribute)| {
                let diagnostic = match attribute {
                    // SDAG waits without a thread.
                    Threaded => Diagnostic::warning(
                        name.span,
                        format!("`[threaded]` has no effect on {what}"),
                    ),
                    _ => {
                        Diagnostic::error(name.span, format!("{what} cannot be `[{}]`", name.text))
                    }
                };
                cause
                    .into_iter()
                    .fold(diagnostic, |it, cause| it.related(cause, "this makes it a trigger"))
            };
        self.0.iter().filter(|(attribute, _)| attribute.needs_method()).map(refuse).collect()
    }

    /// Refuses what a chare of another kind than the entry's own cannot inherit.
    pub fn refuse_inherited(&self, heir: &Chare, declarer: &Chare) -> Option<Diagnostic> {
        let (wanted, name) = self.0.iter().filter(|_| heir.kind != declarer.kind).find_map(
            |(attribute, written)| Some((attribute.misplaced_in(heir.kind)?, &written.name)),
        )?;
        let message = format!("`[{}]` is only for an entry of {wanted}", name.text);
        Some(Diagnostic::error(name.span, message).related(heir.name.span, "this inherits it"))
    }

    pub fn refuse_demand_creation(&self, chare: &model::Chare) -> Option<Diagnostic> {
        let name = self.get(CreateHere).or(self.get(CreateHome))?;
        let (attribute, owner) = (&name.text, &chare.declared.ci_name);
        let message =
            format!("`[{attribute}]` needs a constructor of `{owner}` without parameters");
        chare.bare_constructor().is_none().then(|| Diagnostic::error(name.span, message))
    }
}

/// Charm++ would call the entry from a script, with a handle to its arguments.
fn python(attribute: &Name, entry: &Entry, chare: &Chare) -> Diagnostic {
    let error = |message| Diagnostic::error(attribute.span, message);
    match &entry.parameters[..] {
        _ if !chare.is_python => error("`[python]` is only for an entry of a `[python]` chare"),
        [only] if only.ty.is("int") => Diagnostic::warning(
            attribute.span,
            "`[python]` has no effect: this is an ordinary entry",
        ),
        _ => error("a `[python]` entry takes one `int`"),
    }
}

fn check_setting(attribute: Attribute, Setting { key, count }: &Setting) -> Option<Diagnostic> {
    let text = key.text.as_str();
    Some(if attribute != Aggregate || IGNORED_SETTINGS.contains(&text) {
        Diagnostic::warning(key.span, format!("`{text}` has no effect"))
    } else if !BATCH_SIZES.contains(&text) {
        Diagnostic::error(key.span, format!("`[aggregate]` has no setting `{text}`"))
            .help("`maxItems` sets the size of a batch")
            .suggest(text, BATCH_SIZES.iter().chain(&IGNORED_SETTINGS))
    } else if count.is_none() {
        Diagnostic::error(key.span, format!("`{text}` must be from 1 to {}", u32::MAX))
    } else {
        return None;
    })
}

fn batch_size(settings: &[Setting]) -> u32 {
    let given = |key| settings.iter().find(|setting| setting.key.text == key)?.count;
    BATCH_SIZES.into_iter().find_map(given).unwrap_or(DEFAULT_BATCH_SIZE)
}
