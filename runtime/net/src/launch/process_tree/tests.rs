//! Tests of whole trees, whose processes are threads.

use std::os::unix::net::UnixStream;

use super::*;
use crate::launch::directory::Round;

impl ProcessTree {
    /// The trees of `count` processes, connected as under a launcher.
    fn connected(count: u32) -> Vec<Self> {
        let tree = |me| Self { me, others: count - 1, shape: Shape::Levels, ..Self::default() };
        let mut trees = Vec::from_iter((0..count).map(ProcessId).map(tree));
        for child in (1..count).map(ProcessId) {
            let (parent, (near, far)) =
                (Shape::Levels.parent(child).unwrap(), UnixStream::pair().unwrap());
            trees[parent.0 as usize].sockets.push(ControlSocket::new(child, near));
            trees[child.0 as usize].sockets.push(ControlSocket::new(parent, far));
        }
        trees
    }

    /// Runs `work` as each of `count` processes, and returns the results in order.
    pub(crate) fn run_as<T: Send>(count: u32, work: impl Fn(&mut Self) -> T + Sync) -> Vec<T> {
        std::thread::scope(|scope| {
            // A tree is not `Send`, so each thread makes its own from the sockets.
            let parts = Self::connected(count).into_iter().map(|it| (it.me, it.sockets));
            let threads = Vec::from_iter(parts.map(|(me, sockets)| {
                let work = &work;
                scope.spawn(move || {
                    let (others, shape) = (count - 1, Shape::Levels);
                    work(&mut Self { me, others, shape, sockets, ..Self::default() })
                })
            }));
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        })
    }
}

#[test]
fn a_socket_full_of_reports_does_not_hide_the_ending_on_another() {
    let [first, talker, failer] = &mut ProcessTree::connected(3)[..] else { unreachable!() };
    let (quiet, _open) = UnixStream::pair().unwrap();
    (0..10_u8).for_each(|report| talker.send_to_parent(&report));
    failer.announce(&Ending::Exit(3));
    let heard = [(); 3].map(|()| first.listen::<u8>(quiet.as_fd(), None).unwrap().unwrap());
    assert!(matches!(
        heard,
        [ControlEvent::Report(0), ControlEvent::Ending(Ending::Exit(3)), ControlEvent::Report(1)]
    ));
}

#[test]
fn each_process_gets_what_the_first_has_decided_for_it() {
    let reverse = |all: Vec<u32>| Ok(all.into_iter().rev().collect());
    let decided = ProcessTree::run_as(30, |tree| tree.decide(&tree.me.0.clone(), reverse).unwrap());
    assert_eq!(decided, Vec::<u32>::from_iter((0..30).rev()));
}

/// Publishes the process's number, and returns a way to look up another's.
fn publish_number(tree: &mut ProcessTree) -> impl Fn(u32) -> Result<u8> + Send + use<> {
    let (directory, round) =
        tree.publish(Topic::Public, [vec![tree.me.0 as u8].into()].into()).unwrap();
    move |number| Ok(directory.look_up(ListingId { round, process: ProcessId(number) })?[0][0])
}

#[test]
fn a_listing_reaches_only_the_processes_on_the_way_to_those_that_ask() {
    let holders = ProcessTree::run_as(30, |tree| {
        let look_up = publish_number(tree);
        tree.barrier().unwrap();
        if [9, 10].contains(&tree.me.0) {
            assert_eq!(tree.while_serving(move || look_up(25)).unwrap().unwrap(), 25);
        }
        tree.barrier().unwrap();
        let has = |process| {
            tree.directory.as_ref()?.get(ListingId { round: Round(Topic::Public, 0), process })
        };
        Vec::from_iter((0..30).map(ProcessId).filter(|&it| it != tree.me && has(it).is_some()))
    });
    for (process, held) in holders.into_iter().enumerate() {
        let is_on_the_way = [6, 1, 0, 2, 9, 10].contains(&process);
        assert_eq!(held, Vec::from_iter(is_on_the_way.then_some(ProcessId(25))), "{process}");
    }
}

#[test]
fn all_can_look_all_up_at_once_and_before_those_have_published() {
    ProcessTree::run_as(22, |tree| {
        let look_up = publish_number(tree);
        let all = tree.while_serving(move || Vec::from_iter((0..22).flat_map(look_up))).unwrap();
        assert_eq!(all, Vec::from_iter(0..22));
        tree.barrier().unwrap();
    });
}

#[test]
fn a_look_up_fails_when_the_job_does_or_if_it_would_wait_for_its_own_thread() {
    let mut tree = ProcessTree::connected(2).remove(0);
    let look_up = publish_number(&mut tree);
    assert!(look_up(1).unwrap_err().to_string().contains("only while the PEs run"));
    let waiter = std::thread::spawn(move || look_up(1).unwrap_err().to_string());
    tree.announce(&Ending::failure("a panic"));
    assert_eq!(waiter.join().unwrap(), "process 1 gives no address");
}
