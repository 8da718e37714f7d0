//! What the conformance suite does not reach: streaming, more senders than rings, and a sender that waits for room.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::inbox::RINGS;
use super::*;
use crate::endpoint::Activity;
use crate::interfaces::{Frame, Messages, OfferId, Transfers};
use crate::provider::{close_here, open_here};
use crate::topology::PeId;
use crate::wait::wait_for;

/// `shm` as it is where the kernel reads no other process's memory.
struct Streaming;

impl Provider for Streaming {
    fn name(&self) -> &'static str {
        "streaming"
    }

    fn probe(&self) -> Result<String> {
        Shm.probe()
    }

    fn tables(&self) -> Vec<Table> {
        Shm.tables()
    }

    fn open(&self, opening: &mut Opening<'_>) -> Result<Vec<Box<dyn Endpoint>>> {
        let mut endpoints = Shm.open(opening)?;
        endpoints[0].state::<ShmEndpoint>().link.host.must_stream.store(true, Relaxed);
        Ok(endpoints)
    }
}

#[test]
fn streamed_loans_conform() {
    assert_eq!(crate::conformance::check(&Streaming).unwrap().len(), 21);
}

#[test]
fn senders_with_and_without_a_ring_lose_nothing() {
    const SENDERS: usize = 2 * RINGS;
    const EACH: u16 = 1000;
    let mut senders = open_here(&Shm, SENDERS + 1).unwrap();
    let (mut receiver, mut frame) = (senders.remove(0), Frame::default());
    let mut sums = [0; SENDERS];
    let is_done = &std::sync::atomic::AtomicBool::new(false);
    std::thread::scope(|scope| {
        for sender in &mut senders {
            scope.spawn(move || {
                for number in 1..=EACH {
                    TABLES
                        .send(&mut **sender, PeId(0), &mut number.to_le_bytes().into(), &[])
                        .unwrap();
                }
                while !is_done.load(Relaxed) {
                    sender.poll(Activity::Idle).unwrap();
                    std::thread::yield_now();
                }
            });
        }
        for _ in 0..SENDERS * usize::from(EACH) {
            while !TABLES.receive(&mut *receiver, &mut frame) {
                if receiver.poll(Activity::Idle).unwrap() == Activity::Idle {
                    std::thread::yield_now();
                }
            }
            sums[frame.from.0 as usize - 1] +=
                u32::from(u16::from_le_bytes([frame.head[0], frame.head[1]]));
        }
        is_done.store(true, Relaxed);
    });
    assert_eq!(sums, [500_500; SENDERS]);
}

#[test]
fn a_sender_sleeps_while_the_queue_is_full_and_is_woken_when_it_has_room() {
    let [sender, receiver] = &mut open_here(&Shm, 2).unwrap()[..] else { unreachable!() };
    for _ in 0..8 {
        TABLES.send(&mut **sender, PeId(1), &mut vec![0; 60_000], &[]).unwrap();
    }
    let alarm = sender.arm().unwrap().unwrap();
    let has_rung = || wait_for([alarm], Some(Duration::ZERO)).unwrap().is_some();
    assert!(!has_rung());
    receiver.poll(Activity::Idle).unwrap();
    assert!(has_rung());
}

#[test]
fn an_offer_cannot_be_fetched_once_its_endpoint_has_closed() {
    for provider in [&Shm as &dyn Provider, &Streaming] {
        let mut endpoints = open_here(provider, 2).unwrap();
        let (mut receiver, offer) =
            (endpoints.pop().unwrap(), OfferId { from: PeId(0), serial: 1 });
        TABLES.offer(&mut *endpoints[0], PeId(1), offer.serial, vec![7; 1000].into()).unwrap();
        receiver.poll(Activity::Idle).unwrap();
        close_here(endpoints).unwrap();
        let error = TABLES.fetch(&mut *receiver, offer, vec![0; 1000].into()).unwrap_err();
        assert_eq!(error.to_string(), "there is no PE 0 to reach");
    }
}
