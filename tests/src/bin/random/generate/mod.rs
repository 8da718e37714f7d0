//! Draws one round of a program at random, from all features at once.
//!
//! A round may have any race whose outcome the manual leaves open or makes harmless. It has none
//! that the manual calls an error, such as a message that may find its element destroyed.

mod collectives;
mod elements;

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use crate::model::{Changes, Expected, Model};
use crate::script::{Action, Actor, ArrayId, Element, Event, Mark, Script, Way};

/// A round has about this many actions, apart from those that it owes.
const ACTIONS: usize = 30;
/// The lengths of messages: one travels in its frame, and the other is fetched.
const LENGTHS: [usize; 4] = [1, 1, 40, 9000];

/// What a round has to fit.
#[derive(Clone, Copy)]
pub struct Setting {
    pub pes: usize,
    /// A checkpoint is taken at the round's first quiescence, which timers do not delay.
    pub has_checkpoint: bool,
    pub is_last: bool,
}

/// The main chare's part in a round.
pub struct Round {
    pub start: Script,
    /// What it does on the result of each reduction.
    pub on_results: BTreeMap<Mark, Script>,
}

/// Something that a script must do, or pass on to a later script.
#[derive(Clone, Copy, PartialEq)]
enum Duty {
    Contribute { reduction: Mark, section: Option<Mark> },
    AtSync,
    DoneInserting(ArrayId),
}

impl Duty {
    fn is_arrays_reduction(self) -> bool {
        matches!(self, Self::Contribute { section: None, .. })
    }
}

/// What has certainly happened before a script's next action.
#[derive(Clone, Default)]
struct Past {
    /// The elements that have run this script and those that led to it, once for each.
    runners: Vec<Element>,
    /// The arrays whose proxies have come this way.
    arrays: BTreeSet<ArrayId>,
    inserted: BTreeSet<Element>,
    /// The new elements that any broadcast from here reaches.
    covered: BTreeSet<Element>,
    constructed: BTreeSet<Element>,
    destroyed: BTreeSet<Element>,
    /// The broadcasts that the running chare has received.
    heard: BTreeSet<Mark>,
    /// The elements that still owe a call of `at_sync` in one of the scripts that led here.
    owing_sync: BTreeSet<Element>,
    /// The job may have been quiescent on the way here.
    is_delayed: bool,
    /// The round's `at_sync` step is over.
    is_resumed: bool,
}

/// A script that is being drawn.
struct Draft {
    actor: Actor,
    actions: Vec<Action>,
    past: Past,
    duties: Vec<Duty>,
    /// It has had a duty in its array's reduction, and so knows whether that is done.
    is_reducing: bool,
    /// The elements that it has inserted or created, and the broadcasts that it has sent.
    inserted: BTreeSet<Element>,
    sent: BTreeSet<Mark>,
    is_hook: bool,
    has_moved: bool,
}

impl Draft {
    fn element(&self) -> Option<Element> {
        let Actor::Element(element) = self.actor else { return None };
        Some(element)
    }

    /// Gives all its duties to a later script of the same element.
    fn pass_on_duties(&mut self) -> Vec<Duty> {
        self.is_reducing &= !self.duties.iter().any(|it| it.is_arrays_reduction());
        std::mem::take(&mut self.duties)
    }

    /// The past of a script that this one sends to `actor`.
    fn past_for(&self, actor: Actor) -> Past {
        let heard = if actor == self.actor { self.past.heard.clone() } else { BTreeSet::new() };
        let mut past = Past { heard, ..self.past.clone() };
        past.owing_sync.extend(self.element().filter(|_| self.duties.contains(&Duty::AtSync)));
        past
    }
}

struct Generator<'a> {
    rng: Rng,
    setting: Setting,
    model: &'a mut Model,
    expected: &'a mut Expected,
    changes: Changes,
    actions_left: usize,
    /// How many things each element must live to see.
    claims: BTreeMap<Element, usize>,
    /// The new elements that no message can miss: their index was vacant, and they come promptly.
    addressable: BTreeSet<Element>,
    /// For a family and an index, the new element whose PE is checked, and which must come first.
    founders: BTreeMap<(ArrayId, usize), Element>,
    /// The arrays that have a reduction in this round, and the sections that have or cannot have.
    reducing: BTreeSet<ArrayId>,
    used_sections: BTreeSet<Mark>,
    has_sync: bool,
    /// The contributors to each reduction, and what they had inserted by then.
    contributions: BTreeMap<Mark, (Vec<Element>, BTreeSet<Element>)>,
    on_results: BTreeMap<Mark, Script>,
    /// The arrays that were there before the round.
    old_arrays: BTreeSet<ArrayId>,
    /// The unused posts from before the round. A newer one may wait for what its message leads to.
    old_posts: BTreeMap<Mark, Element>,
}

/// Draws a round, applies it to the model, and adds its events to those that are `expected`.
pub fn round(mut rng: Rng, setting: Setting, model: &mut Model, expected: &mut Expected) -> Round {
    let mut generator = Generator {
        has_sync: rng.u8(..3) == 0,
        rng,
        setting,
        old_arrays: (0..model.arrays.len()).map(ArrayId).collect(),
        old_posts: model.posts.clone(),
        model,
        expected,
        changes: Changes::default(),
        actions_left: ACTIONS,
        claims: BTreeMap::new(),
        addressable: BTreeSet::new(),
        founders: BTreeMap::new(),
        reducing: BTreeSet::new(),
        used_sections: BTreeSet::new(),
        contributions: BTreeMap::new(),
        on_results: BTreeMap::new(),
    };
    let start = generator.start();
    let Generator { model, expected, changes, on_results, .. } = generator;
    model.apply(changes, expected);
    Round { start, on_results }
}

impl Generator<'_> {
    fn start(&mut self) -> Script {
        let past = Past { arrays: self.old_arrays.clone(), ..Past::default() };
        let mut draft = self.draft(Actor::Main, past, Vec::new());
        let unposted = self.model.unposted.clone();
        unposted.values().for_each(|&element| self.claim(element));
        self.begin_collectives(&mut draft);
        for (mark, element) in unposted {
            if self.setting.is_last || self.rng.bool() {
                self.model.unposted.remove(&mark);
                self.expected.required.insert(Event::Ran(mark));
                self.ask_to_post(&mut draft, element, mark);
            }
        }
        for _ in 0..6 {
            self.actions_left = self.actions_left.max(3);
            self.act(&mut draft);
        }
        self.finish(draft)
    }

    fn one_in(&mut self, count: u8) -> bool {
        self.rng.u8(..count) == 0
    }

    fn pick<T>(&mut self, all: impl IntoIterator<Item = T>) -> Option<T> {
        self.rng.choice(Vec::from_iter(all))
    }

    fn priority(&mut self) -> i64 {
        [0, 0, 0, -1, 1][self.rng.usize(..5)]
    }

    fn length(&mut self) -> usize {
        LENGTHS[self.rng.usize(..LENGTHS.len())]
    }

    fn claim(&mut self, element: Element) {
        *self.claims.entry(element).or_default() += 1;
    }

    /// The elements that a message from a script with this past is sure to find.
    fn reachable(&self, past: &Past) -> Vec<Element> {
        let new = self.addressable.iter().chain(&past.constructed);
        let all = BTreeSet::from_iter(self.model.living.iter().chain(new).copied());
        let is_sure =
            |it: &Element| past.arrays.contains(&it.array) && !self.changes.destroyed.contains(it);
        all.into_iter().filter(is_sure).collect()
    }

    /// Begins a script. If it is an element's, the caller has claimed that for it.
    fn draft(&mut self, actor: Actor, mut past: Past, duties: Vec<Duty>) -> Draft {
        if let Actor::Element(element) = actor {
            past.runners.push(element);
            past.constructed.insert(element);
        }
        let is_reducing = duties.iter().any(|it| it.is_arrays_reduction());
        let (actions, inserted, sent) = Default::default();
        Draft {
            actor,
            actions,
            past,
            duties,
            is_reducing,
            inserted,
            sent,
            is_hook: false,
            has_moved: false,
        }
    }

    /// Draws a script's actions.
    fn fill(&mut self, mut draft: Draft) -> Script {
        for _ in 0..self.rng.u8(..4) {
            self.act(&mut draft);
        }
        self.finish(draft)
    }

    /// Has a script do what it still owes, and expects it to run.
    fn finish(&mut self, mut draft: Draft) -> Script {
        while !draft.duties.is_empty() {
            self.discharge(&mut draft);
        }
        let mark = self.model.mark();
        self.expected.required.insert(Event::Ran(mark));
        Script { mark, actor: draft.actor, actions: draft.actions }
    }

    fn script(&mut self, actor: Actor, past: Past, duties: Vec<Duty>) -> Script {
        let draft = self.draft(actor, past, duties);
        self.fill(draft)
    }

    /// Adds one action to a script, unless the one that is drawn is impossible there.
    fn act(&mut self, draft: &mut Draft) -> Option<()> {
        self.actions_left = self.actions_left.checked_sub(1)?;
        match self.rng.u8(..26) {
            0..4 => self.send(draft),
            4..6 => self.send_to_self(draft),
            6..10 => self.insert(draft),
            10..13 => self.destroy(draft),
            13..16 => self.migrate(draft),
            16..18 => self.broadcast(draft),
            18 => self.multicast(draft),
            19 => self.reuse_section(draft),
            20 => self.create(draft),
            21 => self.done_inserting(draft),
            22 => self.post(draft),
            23 => self.meet(draft),
            _ => (!draft.duties.is_empty()).then(|| self.discharge(draft)),
        }
    }

    /// Calls any chare, which may take over the duty to finish an array's insertions.
    fn send(&mut self, draft: &mut Draft) -> Option<()> {
        let actor = match self.rng.u8(..5) {
            0 => Actor::Main,
            1 | 2 => Actor::Branch(self.rng.usize(..self.setting.pes)),
            _ => Actor::Element(self.pick(self.reachable(&draft.past))?),
        };
        let duties =
            draft.duties.extract_if(.., |it| matches!(it, Duty::DoneInserting(_))).collect();
        self.call(draft, actor, duties);
        Some(())
    }

    /// Sends a script to a chare in a plain message, or in one that needs a post.
    fn call(&mut self, draft: &mut Draft, actor: Actor, duties: Vec<Duty>) {
        let mut way = Way::Call { priority: self.priority() };
        let (mut posted, mut unposted) = (None, None);
        if let Actor::Element(element) = actor {
            self.claim(element);
            if self.one_in(3) {
                way = Way::Posted { len: self.length() };
                posted = self
                    .old_posts
                    .extract_if(.., |_, it| *it == element)
                    .next()
                    .map(|(mark, _)| mark);
                posted.inspect(|mark| _ = self.model.posts.remove(mark));
                unposted = posted.is_none().then_some(element);
            }
        }
        let mut script = self.script(actor, draft.past_for(actor), duties);
        if let Some(mark) = posted {
            self.expected.required.remove(&Event::Ran(std::mem::replace(&mut script.mark, mark)));
            self.expected.required.insert(Event::Ran(mark));
        }
        unposted.inspect(|&element| self.ask_to_post(draft, element, script.mark));
        draft.actions.push(Action::Send(way, script));
    }

    /// Has an element post for the message of script `mark`, which it cannot be destroyed before.
    fn ask_to_post(&mut self, draft: &mut Draft, element: Element, mark: Mark) {
        let mut poster = self.draft(Actor::Element(element), Past::default(), Vec::new());
        poster.actions.push(Action::Post(mark));
        let way = Way::Call { priority: self.priority() };
        draft.actions.push(Action::Send(way, self.finish(poster)));
    }

    /// Has an element go on in a later entry, by a call or a timer.
    fn send_to_self(&mut self, draft: &mut Draft) -> Option<()> {
        let element = self.surviving(draft)?;
        if self.rng.bool() {
            let duties = draft.pass_on_duties();
            self.call(draft, draft.actor, duties);
            return Some(());
        }
        self.claim(element);
        let past = Past { is_delayed: true, ..draft.past_for(draft.actor) };
        let (micros, script) = if self.setting.has_checkpoint {
            let idle = self.draft(draft.actor, past, Vec::new());
            (self.rng.u64(..5000), self.finish(idle))
        } else {
            (self.rng.u64(..200), self.script(draft.actor, past, draft.pass_on_duties()))
        };
        draft.actions.push(Action::Send(Way::Timer { micros }, script));
        Some(())
    }

    /// Leaves a post or its message waiting for a later round.
    fn post(&mut self, draft: &mut Draft) -> Option<()> {
        let element = self.pick(self.reachable(&draft.past)).filter(|_| !self.setting.is_last)?;
        let mark = self.model.mark();
        self.claim(element);
        if self.rng.bool() {
            self.ask_to_post(draft, element, mark);
            self.model.posts.insert(mark, element);
        } else {
            let script = Script { mark, actor: Actor::Element(element), actions: Vec::new() };
            draft.actions.push(Action::Send(Way::Posted { len: self.length() }, script));
            self.model.unposted.insert(mark, element);
        }
        Some(())
    }
}
