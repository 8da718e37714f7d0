//! Reductions of a small array, in every order of its members' steps and its PEs' messages.

use super::super::orderings::{Model, explore};
use super::*;

/// PE 0 is the root, PE 1 is its child, and PE 2 is outside the tree.
#[derive(Clone)]
struct Array {
    managers: [ReductionManager<Vec<char>>; 3],
    results: Vec<String>,
    expected: &'static [&'static str],
}

/// What a member does. A newcomer is its first letter in upper case.
#[derive(Clone, Copy)]
enum Step {
    Contribute,
    MoveTo(usize),
    Insert(usize, &'static [Step]),
    Destroy,
}

#[derive(Clone)]
struct Member {
    name: char,
    pe: usize,
    is_arriving: bool,
    next: u64,
    offspring: Checksum,
    steps: &'static [Step],
}

#[derive(Clone)]
enum Event {
    Step(Member),
    Message(usize, ReductionMessage<Vec<char>>),
}

fn checksum(name: char) -> Checksum {
    Checksum(u64::from(name).pow(7))
}

impl Array {
    fn step(&mut self, mut member: Member, pending: &mut Vec<Event>) {
        let (manager, Member { name, next, .. }) = (&mut self.managers[member.pe], &member);
        let (name, next) = (*name, *next);
        let state = ContributorState::new(next, checksum(name));
        if std::mem::take(&mut member.is_arriving) {
            manager.admit(next);
        }
        let Some((step, rest)) = member.steps.split_first() else { return };
        member.steps = rest;
        match *step {
            Step::Contribute => {
                let offspring = std::mem::take(&mut member.offspring);
                manager.contribute(ContributorState { offspring, ..state }).0.merge(vec![name]);
                member.next += 1;
            }
            Step::MoveTo(pe) => {
                manager.withdraw(next);
                (member.pe, member.is_arriving) = (pe, true);
            }
            Step::Insert(pe, steps) => {
                let (name, offspring) = (name.to_ascii_uppercase(), Checksum::default());
                member.offspring += checksum(name);
                pending.push(Event::Step(Member {
                    name,
                    pe,
                    is_arriving: true,
                    next,
                    offspring,
                    steps,
                }));
            }
            Step::Destroy => {
                manager.remove(ContributorState { offspring: member.offspring, ..state })
            }
        }
        pending.extend((!rest.is_empty()).then_some(Event::Step(member)));
    }

    fn poll(&mut self, pe: usize, pending: &mut Vec<Event>) {
        while let Some(action) = self.managers[pe].poll() {
            match action {
                ReductionAction::Send(to, message) => {
                    pending.push(Event::Message(to.0 as usize, message))
                }
                ReductionAction::Finish(names) => self.results.push(String::from_iter(names)),
            }
        }
    }
}

impl Model for Array {
    type Event = Event;

    fn apply(&mut self, event: Event, pending: &mut Vec<Event>) {
        let (Event::Step(Member { pe, .. }) | Event::Message(pe, _)) = event;
        match event {
            Event::Step(member) => self.step(member, pending),
            Event::Message(_, message) => self.managers[pe].on_message(message).unwrap(),
        }
        self.poll(pe, pending);
    }

    fn check(&self) {
        assert_eq!(self.results, self.expected);
        assert!(!self.managers.iter().any(ReductionManager::is_under_way));
    }
}

/// Runs `a` on PE 0 and `b` on PE 1.
fn orderings(steps: [&'static [Step]; 2], expected: &'static [&'static str]) -> usize {
    let mut array = Array { managers: Default::default(), results: Vec::new(), expected };
    let roles = [
        ReductionRole::InTree { parent: None, children: 1 },
        ReductionRole::InTree { parent: Some(PeId(0)), children: 0 },
        ReductionRole::Outside,
    ];
    for (pe, role) in roles.into_iter().enumerate() {
        array.managers[pe].join(PeId(pe as u32), PeId(0), role);
        array.managers[pe].allow();
    }
    let members = [(0, 'a'), (1, 'b')].map(|(pe, name)| {
        let next = array.managers[pe].enrol(checksum(name));
        array.managers[pe].admit(next);
        let (offspring, steps) = (Checksum::default(), steps[pe]);
        Event::Step(Member { name, pe, is_arriving: false, next, offspring, steps })
    });
    explore(&array, &members)
}

use Step::{Contribute, Destroy, Insert, MoveTo};

#[test]
fn a_member_that_moves_counts_once_in_each_reduction() {
    assert!(
        orderings([&[Contribute, MoveTo(1), Contribute], &[Contribute, Contribute]], &["ab", "ab"])
            > 10
    );
    assert!(orderings([&[MoveTo(1), Contribute], &[MoveTo(0), Contribute]], &["ab"]) > 10);
}

#[test]
fn a_reduction_finishes_with_all_members_outside_the_tree() {
    assert!(orderings([&[MoveTo(2), Contribute], &[MoveTo(2), Contribute]], &["ab"]) > 10);
}

#[test]
fn a_newcomer_takes_its_destroyed_parents_place() {
    for steps in [
        &[Contribute, Insert(1, &[Contribute]), Destroy],
        &[Contribute, Insert(2, &[Contribute]), Destroy],
    ] {
        assert!(orderings([steps, &[Contribute, Contribute]], &["ab", "Ab"]) > 100);
    }
}

#[test]
fn a_wild_number_is_refused_before_it_takes_memory() {
    type Manager = ReductionManager<Vec<char>>;
    let uses: [fn(&mut Manager, u64); 3] =
        [ReductionManager::admit, ReductionManager::note_begun, |it, number| _ = it.open(number)];
    for (apply, number) in uses.into_iter().flat_map(|it| [(it, 1 << 29), (it, u64::MAX)]) {
        let panic = std::panic::catch_unwind(|| apply(&mut ReductionManager::default(), number));
        let cause = panic.unwrap_err().downcast::<String>().unwrap();
        assert_eq!(*cause, "a collection has over 16777216 reductions under way");
    }
}
