//! Ranks and channels whose chares move at any time, and callbacks to sections. The program `legs` has those that are
//! balanced and saved.

use charmeuse::completion::AsFuture;
use charmeuse::prelude::*;
use charmeuse::ranks::Communicator;
use charmeuse::{Channel, Job};
use serde::{Deserialize, Serialize};

use crate::{assert_has, everywhere, report};

/// One of a pair, each of which sends the other a numbered stream, both as a rank and on a channel.
#[derive(Serialize, Deserialize)]
struct Nomad {
    channel: Channel<u64>,
    sent: u64,
    received: u64,
    #[serde(skip)]
    unsaved: (Option<Channel<u8>>, Option<Communicator>),

    #[serde(serialize_with = "each_twice")]
    doubled: Vec<Channel<u8>>,
}

impl Migratable for Nomad {}

fn each_twice<S: serde::Serializer>(all: &[Channel<u8>], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(all.iter().chain(all))
}

/// Every fourth message is long enough for its send to wait, and the next one for another process to read it in place.
fn message(number: u64) -> Vec<u64> {
    vec![number; [1, 40, 3000, 600][number as usize % 4]]
}

#[chare(array)]
impl Nomad {
    #[entry]
    fn new(cx: &Cx<Self>) -> Self {
        let channel = cx.channel(cx.collection().at(cx.index() ^ 1), 0);
        Self { channel, sent: 0, received: 0, unsaved: (None, None), doubled: Vec::new() }
    }

    /// Sends some messages, and then moves by so many PEs. Returns the reason if it cannot.
    #[entry]
    fn hop(&mut self, cx: &Cx<Self>, messages: u64, by: usize) -> Option<String> {
        for number in self.sent..self.sent + messages {
            self.channel.send(message(number), 0, ());
            let mut kept = SendBuffer::from(&message(number)[..]);
            drop(cx.world().isend(&kept, cx.index() ^ 1, 0).unwrap());
            kept.make_mut().fill(u64::MAX);
        }
        self.sent += messages;
        cx.migrate_to((cx.pe() + by) % cx.pe_count()).err().map(|it| it.to_string())
    }

    #[entry(sync)]
    async fn take(cx: &AsyncCx<Self>, messages: u64) {
        for _ in 0..messages {
            let (room, expected) =
                (|| Buffer::<u64>::zeroed(3000), message(cx.with(|it| it.received)));
            assert_eq!(
                *cx.with(|it| it.channel.recv(room(), 0, AsFuture)).await.unwrap(),
                *expected
            );
            assert_eq!(*cx.world().recv(room(), cx.index() ^ 1, 0).await.unwrap().0, *expected);
            cx.with(|it| it.received += 1);
        }
    }

    /// Sends a long message each way. `done` is told of each when it has been received.
    #[entry(sync)]
    fn send_long(&mut self, cx: &Cx<Self>, done: Callback<()>) {
        self.sent += 1;
        drop(self.channel.send(message(2), 0, AsFuture).then(move |_| done.send(())));
        drop(cx.world().isend(message(2), cx.index() ^ 1, 0).unwrap().then(move |_| done.send(())));
    }

    #[entry(sync)]
    fn prepare(&mut self, cx: &Cx<Self>, what: String) {
        match &*what {
            "rank's receive" => drop(cx.world().irecv(Buffer::<u64>::zeroed(1), 1, 9)),
            "channel's receive" => self.channel.recv(Buffer::zeroed(1), 9, Callback::ignore()),
            "channel's send" => self.channel.send(message(0), 0, ()),
            "unsaved channel" => {
                self.unsaved.0 = Some(cx.channel(cx.collection().at(cx.index() ^ 1), 1))
            }
            "doubled channel" => {
                self.doubled.push(cx.channel(cx.collection().at(cx.index() ^ 1), 1))
            }
            "dropped channel" => drop(cx.channel::<u8, _>(cx.collection().at(cx.index() ^ 1), 1)),
            "unsaved communicator" => self.unsaved.1 = Some(cx.world()),
            _ => {
                let errors = [postcard::to_stdvec(&self.channel), postcard::to_stdvec(&cx.world())];
                assert!(errors.iter().all(Result::is_err));
            }
        }
    }

    #[entry]
    fn place(&self, cx: &Cx<Self>) -> usize {
        cx.pe()
    }

    #[entry]
    fn leave(&self, cx: &Cx<Self>) {
        cx.destroy();
    }
}

/// Keeps what it is sent.
struct Member(Vec<u64>);

#[chare(array)]
impl Member {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self(Vec::new())
    }

    /// Each member makes the callback on its own PE.
    #[entry]
    fn add_up(&self, cx: &Cx<Self>) {
        let odd = cx.collection().section([5, 1, 3]);
        cx.contribute(cx.index() as u64, reduce::Sum, odd.callbacks().note());
    }

    #[entry]
    fn note(&mut self, _cx: &Cx<Self>, value: u64) {
        self.0.push(value);
    }

    #[entry]
    fn tick(&mut self, _cx: &Cx<Self>) {
        self.0.push(0);
    }

    #[entry]
    fn relay(&self, _cx: &Cx<Self>, to: Callback<u64>) {
        to.send(99);
    }

    #[entry]
    fn notes(&self, _cx: &Cx<Self>) -> Vec<u64> {
        self.0.clone()
    }
}

everywhere! {
    streams_stay_whole_and_in_order_while_both_ends_move uses(Nomad);
    a_long_send_completes_when_it_is_received_and_not_when_its_receiver_moves uses(Nomad, Member);
    a_receive_or_an_awaited_send_pins uses(Nomad);
    a_callback_reaches_the_members_of_a_section uses(Member);
}

async fn connected(cx: &AsyncCx<Caller>, count: usize) -> NomadProxy {
    let nomads = NomadProxy::create(count);
    cx.quiescence().await;
    nomads
}

async fn streams_stay_whole_and_in_order_while_both_ends_move(cx: &AsyncCx<Caller>) {
    let nomads = connected(cx, 2).await;
    let (pair, rounds) = ([0, 1].map(|it| nomads.at(it)), 12);
    let places = [pair[0].place().await, pair[1].place().await];
    for _ in 0..rounds {
        // Nothing is awaited between these, so messages meet their receivers in every stage of a move.
        let hops = [(0, 1), (1, 2), (0, 2), (1, 1), (0, 2)].map(|(who, by)| pair[who].hop(2, by));
        for hop in hops {
            assert_eq!(hop.await, None);
        }
        // Some messages stay behind in each round, and go along in the next.
        pair[0].take(3).await;
        pair[1].take(5).await;
    }
    assert_eq!(pair[0].hop(0, 1).await, None);
    pair[0].take(rounds).await;
    pair[1].take(rounds).await;
    cx.quiescence().await;
    assert_eq!([pair[0].place().await, pair[1].place().await], [(places[0] + 1) % 4, places[1]]);
}

async fn a_long_send_completes_when_it_is_received_and_not_when_its_receiver_moves(
    cx: &AsyncCx<Caller>,
) {
    let (nomads, witness) = (connected(cx, 2).await, MemberProxy::create(1).at(0));
    nomads.at(0).hop(2, 0).await;
    nomads.at(0).send_long(witness.callbacks().tick()).await;
    for by in [1, 1, 1, 2] {
        assert_eq!(nomads.at(1).hop(0, by).await, None);
        cx.quiescence().await;
    }
    assert_eq!(witness.notes().await, []);
    nomads.at(1).take(3).await;
    cx.quiescence().await;
    assert_eq!(witness.notes().await, [0, 0]);
}

async fn a_receive_or_an_awaited_send_pins(cx: &AsyncCx<Caller>) {
    let nomads = connected(cx, 6).await;
    nomads.at(0).prepare("rank's receive").await;
    assert_has(
        &nomads.at(0).hop(0, 1).await.unwrap(),
        &["Nomad[0] cannot move", "a receive that waits"],
    );
    nomads.at(2).prepare("channel's receive").await;
    assert_has(&nomads.at(2).hop(0, 1).await.unwrap(), &["a receive on a channel"]);
    nomads.at(4).hop(2, 0).await;
    nomads.at(4).send_long(Callback::ignore()).await;
    assert_has(&nomads.at(4).hop(0, 1).await.unwrap(), &["a send whose completion is awaited"]);
    nomads.at(5).take(3).await;
    cx.quiescence().await;
    assert_eq!(nomads.at(4).hop(0, 1).await, None);
    nomads.at(4).prepare("serialising by hand").await;
    nomads.at(3).prepare("dropped channel").await;
    assert_has(&nomads.at(3).hop(0, 1).await.unwrap(), &["yet to be connected"]);
}

fn simulated() -> Job {
    Job::new().pes(4).processes(2).simulate(1).flags(["++quiet"]).unwrap()
}

#[test]
fn a_handle_that_would_stay_behind_fails_a_move_and_keeps_the_balancer_away() {
    for (what, cause) in [
        ("unsaved channel", "its channel 1 to Nomad[1] is open, and is not serialised with it"),
        ("doubled channel", "its channel 1 to Nomad[1] is serialised more than once"),
        ("unsaved communicator", "it has a communicator that is not serialised with it"),
    ] {
        let prepared = async move |cx: &AsyncCx<Caller>| {
            let nomads = connected(cx, 2).await;
            for index in 0..2 {
                nomads.at(index).prepare(what).await;
                nomads.at(index).hop(3, 0).await;
            }
            cx.quiescence().await;
            nomads
        };
        let moved = simulated().call::<Nomad, _>(async move |cx| {
            prepared(cx).await.at(0).hop(0, 1).await;
            cx.quiescence().await;
        });
        assert_has(&report(moved), &["Nomad[0] cannot move", cause]);

        let stays =
            simulated().balancer(&charmeuse::balance::Rotate).call::<Nomad, _>(async move |cx| {
                let nomads = prepared(cx).await;
                let before = nomads.at(0).place().await;
                Callback::ask(|done| cx.balance_now(done)).await;
                nomads.at(0).take(3).await;
                nomads.at(0).place().await == before
            });
        assert_eq!(stays, Ok(true));
    }
}

#[test]
fn a_message_for_an_end_that_has_moved_and_is_destroyed_fails_the_job() {
    let outcome = simulated().call::<Nomad, _>(async |cx| {
        let nomads = connected(cx, 2).await;
        nomads.at(1).hop(0, 1).await;
        nomads.at(1).leave();
        cx.quiescence().await;
        nomads.at(0).prepare("channel's send").await;
        cx.quiescence().await;
    });
    assert_has(&report(outcome), &["a message came on a channel that its receiver has dropped"]);
}

async fn a_callback_reaches_the_members_of_a_section(cx: &AsyncCx<Caller>) {
    let members = MemberProxy::create(8);
    members.add_up();
    cx.quiescence().await;
    members.at(7).relay(members.section([0, 5]).callbacks().note());
    cx.quiescence().await;
    let mut notes = Vec::new();
    for index in 0..8 {
        notes.push(members.at(index).notes().await);
    }
    assert_eq!(notes, [&[99][..], &[28], &[], &[28], &[], &[28, 99], &[], &[]]);
}

#[test]
fn a_callback_to_a_section_of_a_destroyed_array_fails_the_job() {
    let outcome = simulated().call::<Member, _>(async |cx| {
        let members = MemberProxy::create(8);
        let callback = members.section([0, 5]).callbacks().note();
        members.destroy();
        cx.quiescence().await;
        callback.send(1);
        cx.quiescence().await;
    });
    assert_has(&report(outcome), &["a callback to `note` of a section", "Member was destroyed"]);
}
