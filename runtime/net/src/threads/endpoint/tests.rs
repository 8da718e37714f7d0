use std::sync::mpsc;

use super::*;
use crate::wait::EventFd;

fn pair() -> [TaskEndpoint; 2] {
    let mailboxes: Arc<[_]> =
        Arc::new([(); 2].map(|()| Mailbox::new(PeWaker::EventFd(EventFd::new().unwrap()))));
    [4, 5].map(|me| TaskEndpoint::new(PeId(me), PeId(4), mailboxes.clone()))
}

fn run_all(endpoint: &mut TaskEndpoint) {
    endpoint.poll();
    endpoint.take_mail().into_iter().for_each(Task::run);
    std::iter::from_fn(|| endpoint.receive()).for_each(Task::run);
}

#[test]
fn a_burst_beyond_any_ring_arrives_whole_and_in_order() {
    let ([mut sender, mut receiver], (log, logged)) = (pair(), mpsc::channel());
    let count = 5 * LARGEST_RING;
    for number in 0..count {
        let log = log.clone();
        sender.send(PeId(5), move || log.send(number).unwrap());
        if number % 9001 == 100 {
            run_all(&mut receiver);
        }
    }
    assert!(receiver.arm().is_none());
    run_all(&mut receiver);
    assert!(receiver.arm().is_some());

    assert!(logged.try_iter().eq(0..count));
}

#[test]
fn a_sender_knows_how_many_of_its_tasks_are_untaken() {
    let [mut sender, mut receiver] = pair();
    for count in [3, FIRST_RING, 3 * LARGEST_RING] {
        (0..count).for_each(|_| sender.send(PeId(5), || ()));
        assert_eq!(Vec::from_iter(sender.backlog_by_receiver()), [(PeId(5), count)]);
        run_all(&mut receiver);
        assert_eq!(Vec::from_iter(sender.backlog_by_receiver()), [(PeId(5), 0)]);
    }
}

#[test]
fn a_flood_does_not_keep_others_waiting() {
    let ([mut sender, mut receiver], (log, logged)) = (pair(), mpsc::channel());
    (0..3 * LARGEST_RING).for_each(|_| sender.send(PeId(5), || ()));
    assert!(receiver.mine.submit(Task::new(move || log.send(()).unwrap())).is_ok());
    assert!(receiver.mine.has_mail());
    receiver.take_mail().into_iter().for_each(Task::run);
    assert_eq!(logged.try_recv(), Ok(()));
}

#[test]
fn undelivered_tasks_are_dropped_with_the_endpoints() {
    let ([mut sender, receiver], token) = (pair(), Arc::new(()));
    let task = || {
        let token = token.clone();
        move || drop(token)
    };
    let mailbox = receiver.mine.clone();
    sender.send(PeId(5), task());
    assert!(mailbox.submit(Task::new(task())).is_ok());
    drop((sender, receiver));
    assert!(mailbox.submit(Task::new(task())).is_err());
    assert_eq!(Arc::strong_count(&token), 1);
}

#[test]
fn a_ring_that_a_burst_has_grown_is_replaced_once_it_is_empty() {
    let ([mut sender, mut receiver], (log, logged)) = (pair(), mpsc::channel());
    (0..3 * LARGEST_RING).for_each(|_| sender.send(PeId(5), || ()));
    sender.trim();
    assert_eq!(sender.outgoing[1].as_ref().unwrap().ring.capacity(), LARGEST_RING);

    run_all(&mut receiver);
    sender.trim();
    sender.send(PeId(5), move || log.send(()).unwrap());
    run_all(&mut receiver);
    assert_eq!((receiver.incoming[0].ring.capacity(), logged.try_recv()), (FIRST_RING, Ok(())));
    assert_eq!(Vec::from_iter(sender.backlog_by_receiver()), [(PeId(5), 0)]);
}
