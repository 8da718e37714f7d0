//! Checks entry attributes such as `[sync]`: where each is allowed, and which exclude each other.

use self::Attribute::{
    Aggregate, CreateHere, CreateHome, Exclusive, Expedited, Ignored, Immediate, Inline, Local,
    NoKeep, NoTrace, Python, ReductionTarget, Sync, Threaded, Trigger, WhenIdle,
};
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::model::{self, ChareKind, DeliveryMode};
use crate::source::Span;
use crate::syntax::ast::{self, Chare, Entry, Name, Setting};

/// An entry attribute that the compiler knows. Synonyms such as `iget` and `sync` are one variant.
#[derive(Clone, Copy, PartialEq)]
pub enum Attribute {
    Aggregate,
    CreateHere,
    CreateHome,
    Exclusive,
    Expedited,
    /// An attribute that is valid in Charm++ but has no effect here. It gets a warning.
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

    /// Whether the attribute is accepted on a constructor or a `[local]` entry.
    fn is_hint(self) -> bool {
        matches!(self, Expedited | Ignored | Inline | NoKeep | NoTrace)
    }

    /// Whether the attribute describes a call to the user's method, which an SDAG entry or a
    /// trigger does not have.
    fn needs_method(self) -> bool {
        matches!(self, Sync | Threaded | WhenIdle)
    }

    /// Whether the two attributes conflict. Each pair is listed in one order only, so callers try
    /// both.
    fn excludes(self, other: Self) -> bool {
        match self {
            Local => other != Local && !other.is_hint(),
            Aggregate => matches!(other, CreateHere | Expedited | Immediate | Inline | Sync),
            CreateHere => other == CreateHome,
            WhenIdle => matches!(other, Sync | Threaded),
            _ => false,
        }
    }

    /// If a chare of this `kind` cannot have the attribute, describes the kinds that can.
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
pub struct Attributes<'a>(Vec<(Attribute, &'a ast::Attribute)>);

impl<'a> Attributes<'a> {
    /// Parses the attributes of an entry, and reports those that are misplaced or that conflict.
    pub fn of_entry(entry: &'a Entry, chare: &Chare, diagnostics: &mut Diagnostics) -> Self {
        let attributes = Self::read(entry, diagnostics);
        for (position, &(attribute, ast::Attribute { name, .. })) in attributes.0.iter().enumerate()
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
        for (attribute, ast::Attribute { name, .. }) in Self::read(constructor, diagnostics).0 {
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

    /// Whether a constructor lacks `[notrace]`.
    pub fn is_traced(constructor: &Entry) -> bool {
        !constructor.attributes.iter().any(|it| matches!(Attribute::named(&it.name), Ok(NoTrace)))
    }

    /// Parses an entry's attributes and their settings. A repeated attribute counts once.
    fn read(entry: &'a Entry, diagnostics: &mut Diagnostics) -> Self {
        let mut attributes = Self(Vec::new());
        for parsed in &entry.attributes {
            let Some(attribute) = diagnostics.report(Attribute::named(&parsed.name)) else {
                continue;
            };
            diagnostics
                .extend(parsed.settings.iter().filter_map(|it| check_setting(attribute, it)));
            if attribute == Ignored {
                let Name { text, span } = &parsed.name;
                diagnostics.push(Diagnostic::warning(*span, format!("`[{text}]` has no effect")));
            }
            if !attributes.has(attribute) {
                attributes.0.push((attribute, parsed));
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

    /// Returns the attribute's name in the source, if the entry has that attribute.
    pub fn get(&self, wanted: Attribute) -> Option<&'a Name> {
        self.0.iter().find(|(attribute, _)| *attribute == wanted).map(|(_, parsed)| &parsed.name)
    }

    pub fn has(&self, wanted: Attribute) -> bool {
        self.get(wanted).is_some()
    }

    /// Returns the attributes that the runtime acts on when it delivers a message.
    pub fn delivery_modes(&self) -> Vec<DeliveryMode> {
        let mut delivery_modes = Vec::new();
        for (attribute, parsed) in &self.0 {
            let delivery_mode = match attribute {
                Expedited | Immediate => DeliveryMode::Expedited,
                Inline => DeliveryMode::Inline,
                Aggregate => DeliveryMode::Batched(batch_size(&parsed.settings)),
                CreateHere => DeliveryMode::CreateHere,
                CreateHome => DeliveryMode::CreateHome,
                _ => continue,
            };
            if !delivery_modes.contains(&delivery_mode) {
                delivery_modes.push(delivery_mode);
            }
        }
        delivery_modes
    }

    /// Reports the attributes that an SDAG entry or a trigger cannot have. `cause` is the code that
    /// makes the entry a trigger, if it is one.
    pub fn reject_in_sdag(&self, entry: &Entry, cause: Option<Span>) -> Vec<Diagnostic> {
        let what = match (&entry.body, cause) {
            (Some(_), _) => "an SDAG entry",
            (None, Some(_)) => "a trigger",
            (None, None) => return Vec::new(),
        };
        let reject = |&(attribute, ast::Attribute { name, .. }): &(Attribute, &ast::Attribute)| {
            let diagnostic = match attribute {
                // Charm++ allows this, and SDAG needs no thread to wait.
                Threaded => {
                    Diagnostic::warning(name.span, format!("`[threaded]` has no effect on {what}"))
                }
                _ => Diagnostic::error(name.span, format!("{what} cannot be `[{}]`", name.text)),
            };
            cause
                .into_iter()
                .fold(diagnostic, |it, cause| it.related(cause, "this makes it a trigger"))
        };
        self.0.iter().filter(|(attribute, _)| attribute.needs_method()).map(reject).collect()
    }

    /// Reports an inherited attribute that is not allowed in the derived chare's kind.
    pub fn reject_inherited(&self, derived: &Chare, declarer: &Chare) -> Option<Diagnostic> {
        let (wanted, name) = self.0.iter().filter(|_| derived.kind != declarer.kind).find_map(
            |(attribute, parsed)| Some((attribute.misplaced_in(derived.kind)?, &parsed.name)),
        )?;
        let message = format!("`[{}]` is only for an entry of {wanted}", name.text);
        Some(Diagnostic::error(name.span, message).related(derived.name.span, "this inherits it"))
    }

    /// Reports `[createhere]` or `[createhome]` in a chare that has no default constructor.
    pub fn reject_demand_creation(&self, chare: &model::Chare) -> Option<Diagnostic> {
        let name = self.get(CreateHere).or(self.get(CreateHome))?;
        let (attribute, owner) = (&name.text, &chare.declared.ci_name);
        let message =
            format!("`[{attribute}]` needs a constructor of `{owner}` without parameters");
        chare.default_constructor().is_none().then(|| Diagnostic::error(name.span, message))
    }
}

/// Diagnoses `[python]`, which is an error where Charm++ rejects it, and has no effect elsewhere.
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
