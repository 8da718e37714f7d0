//! Every interleaving of the lock-free parts: the same source files, built on loom's primitives.

#![allow(clippy::duplicate_mod)]

use std::collections::VecDeque;

use loom::thread;

#[path = "ring.rs"]
mod ring;
#[path = "sleep.rs"]
mod sleep;

mod sync {
    pub(super) use loom::cell::UnsafeCell;
    pub(super) use loom::sync::Arc;
    pub(super) use loom::sync::atomic::{AtomicBool, AtomicUsize, Ordering, fence};
}

#[test]
fn values_cross_a_wrapping_ring_once_and_in_order() {
    loom::model(|| {
        let (mut producer, mut consumer) = ring::new(2);
        let sender = thread::spawn(move || {
            Vec::from_iter((0..4).filter(|&value| producer.push(value).is_ok()))
        });
        let mut received = VecDeque::new();
        consumer.drain_into(&mut received);
        consumer.drain_into(&mut received);
        let accepted = sender.join().unwrap();
        consumer.drain_into(&mut received);
        assert!(accepted.starts_with(&[0, 1]));
        assert_eq!(received, accepted);
    });
}

#[test]
fn whichever_end_goes_last_drops_what_is_left() {
    loom::model(|| {
        let (mut producer, mut consumer) = ring::new(2);
        let token = sync::Arc::new(());
        let values = [token.clone(), token.clone()];
        let sender = thread::spawn(move || values.map(|value| producer.push(value).is_ok()));
        consumer.drain_into(&mut VecDeque::new());
        drop(consumer);
        assert_eq!(sender.join().unwrap(), [true; 2]);
        assert_eq!(sync::Arc::strong_count(&token), 1);
    });
}

/// A sender follows the handshake with `publish` as its fence, while the receiver goes to sleep.
fn race_with_sleep(publish: fn()) {
    loom::model(move || {
        let (mut producer, consumer) = ring::new(2);
        let sleep = sync::Arc::new(sleep::Sleep::new());
        let theirs = sleep.clone();
        let sender = thread::spawn(move || {
            producer.push(()).unwrap();
            let early = theirs.claim_waking();
            publish();
            early | theirs.claim_waking()
        });
        sleep.begin();
        let sleeps = consumer.is_empty();
        if !sleeps {
            sleep.end();
        }
        assert!(sender.join().unwrap() || !sleeps, "slept through a message");
    });
}

#[test]
fn a_receiver_sees_the_message_or_is_woken() {
    race_with_sleep(sleep::publish);
}

#[test]
#[should_panic = "slept through a message"]
fn the_model_finds_a_missing_fence() {
    race_with_sleep(|| ());
}
