//! Leases and promises, with each message delivered by hand.

use std::collections::{BTreeMap, VecDeque};

use super::super::{Action, Admission, Event, LEASE_TICKS, Member, Membership, Settings};
use super::*;

const TICK: Duration = Duration::from_secs(1);
const SETTINGS: Settings = Settings { tick: TICK, has_folder: true, has_launcher: false };

/// Keepers that share a clock. They have no compute processes to wait for, and talk only when a test lets them.
struct Keepers {
    all: BTreeMap<u64, Keeper>,
    now: Duration,
}

impl Keepers {
    /// A job whose first epoch has run for longer than the leases that it began with.
    fn running(count: u64) -> Self {
        let membership = Membership::of_founders((0..count).map(|_| Member::default()));
        let founder = |id| Admission::of_founder(MemberId(id), membership.clone());
        let all = (0..count).map(|id| (id, Keeper::new(founder(id), SETTINGS))).collect();
        let mut this = Self { all, now: Duration::ZERO };
        this.run(&Vec::from_iter(0..count), 2 * SILENT_TICKS);
        this
    }

    fn keeper(&mut self, id: u64) -> &mut Keeper {
        self.all.get_mut(&id).unwrap()
    }

    /// Lets time pass, while only the keepers in `awake` have ticks and get messages.
    fn run(&mut self, awake: &[u64], ticks: u32) {
        for _ in 0..ticks {
            self.now += TICK;
            self.deliver(awake, awake.iter().map(|&id| (id, Event::Tick)));
        }
    }

    /// Delivers events, and all that they lead to among the keepers in `awake`.
    fn deliver(&mut self, awake: &[u64], events: impl IntoIterator<Item = (u64, Event)>) {
        let (mut events, now) = (VecDeque::from_iter(events), self.now);
        while let Some((id, event)) = events.pop_front() {
            for action in self.keeper(id).handle(now, event) {
                match action {
                    Action::Send(MemberId(to), message) if awake.contains(&to) => {
                        events.push_back((to, Event::Message(MemberId(id), message)));
                    }
                    Action::StopCompute { .. } => {
                        events.push_back((id, Event::Ended(Outcome::Stopped)));
                    }
                    _ => {}
                }
            }
        }
    }

    fn knows_of_death(&self, id: u64, of: u64) -> bool {
        self.all[&id].membership.dead().any(|dead| dead == MemberId(of))
    }

    /// Whether a keeper takes a closed connection for a death.
    fn believes_closing(&mut self, id: u64, of: u64) -> bool {
        self.deliver(&[], [(id, Event::Closed(MemberId(of)))]);
        self.knows_of_death(id, of)
    }
}

#[test]
fn a_follower_can_prove_the_death_of_a_keeper_that_it_has_never_heard() {
    for count in [3, 4, 5] {
        assert!(Keepers::running(count).believes_closing(1, 2));
    }
}

#[test]
fn a_suspected_keeper_gets_no_lease() {
    let mut keepers = Keepers::running(3);
    keepers.keeper(0).suspected.insert(MemberId(1));
    keepers.run(&[0, 1, 2], LEASE_TICKS);
    assert!(!keepers.believes_closing(1, 0) && keepers.believes_closing(2, 0));
}

/// The other three may have finished the job while these two were suspended.
#[test]
fn a_leader_without_a_quorum_gives_no_lease_for_the_job() {
    let mut keepers = Keepers::running(5);
    keepers.run(&[2, 3, 4], 5 * SILENT_TICKS);
    keepers.run(&[0, 1], 3);
    assert!(keepers.keeper(0).leads() && !keepers.believes_closing(1, 2));
}

#[test]
fn no_epoch_leaves_a_keeper_out_during_its_lease() {
    let mut keepers = Keepers::running(3);
    // Keeper 1 has lost the leader, which keeper 2 still has round trips with.
    keepers.deliver(&[], [(1, Event::Tick)]);
    keepers.keeper(1).lose(MemberId(0));
    let lease = keepers.keeper(0).leases[&MemberId(2)];
    while keepers.now + TICK < lease {
        keepers.run(&[1, 2], 1);
        assert!(keepers.keeper(2).membership.is_present(MemberId(0)));
    }
    keepers.run(&[1, 2], 4);
    assert!(!keepers.keeper(2).membership.is_present(MemberId(0)));
}

/// The election waits for the silent keeper 3, for longer than keeper 2's own lease lasts.
#[test]
fn a_candidate_tells_its_followers_of_deaths() {
    let mut keepers = Keepers::running(5);
    keepers.deliver(&[0, 1, 2], [(0, Event::Closed(MemberId(4)))]);
    keepers.run(&[0, 1, 2], 1);
    assert!(matches!(keepers.keeper(0).role, Role::Candidate(_)) && keepers.knows_of_death(2, 4));
}

/// If the leader dies, a keeper that has missed its `Start` goes on without waiting for the new one.
#[test]
fn a_new_keeper_has_no_lease_for_the_job_until_all_know_of_it() {
    let mut keepers = Keepers::running(3);
    let admission = keepers.keeper(0).admit(Member::default()).unwrap();
    let MemberId(new) = admission.id;
    let keeper = Keeper::new(admission, SETTINGS);
    assert_eq!(keeper.job_lease, Duration::ZERO);
    keepers.all.insert(new, keeper);
    keepers.deliver(&[0, 1, 2, new], [(0, Event::Paused(Some(4)))]);
    keepers.run(&[0, 1, 2, new], 3);
    assert!(keepers.keeper(new).membership.is_present(MemberId(new)));
    assert!(!keepers.believes_closing(new, 1) && keepers.believes_closing(2, 1));
}
