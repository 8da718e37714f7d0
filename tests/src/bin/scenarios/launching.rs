//! How jobs begin and end: jobs within jobs, and chares that exit with different statuses.

use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::process::{Command, ExitCode};

use charmeuse::Job;
use charmeuse::prelude::*;

use crate::{Main, launching_ci};

const FAILING: u8 = 3;

/// The last PE exits with [`FAILING`], and some PE with 0, in the given order.
pub struct Leaver {
    order: String,
}

impl launching_ci::LeaverEntries for Leaver {
    #[entry]
    fn new(cx: &Cx<Self>, order: String) -> Self {
        cx.barrier(cx.collection().at(cx.pe_count() - 1).callbacks().begin());
        Self { order }
    }

    #[entry]
    fn begin(&mut self, cx: &Cx<Self>) {
        match self.order.as_str() {
            "failure-first" => {
                cx.exit(FAILING);
                cx.collection().at(0).succeed();
                // The status is the same without this pause, which lets the other exit overtake.
                std::thread::sleep(std::time::Duration::from_millis(30));
            }
            "success-first" => [0, FAILING, 0].into_iter().for_each(|status| cx.exit(status)),
            "destructor" => cx.collection().at(0).succeed(),
            other => panic!("no order is called {other}"),
        }
    }

    #[entry]
    fn succeed(&mut self, cx: &Cx<Self>) {
        cx.exit(0);
    }
}

impl Drop for Leaver {
    fn drop(&mut self) {
        if self.order == "destructor" {
            Callback::exit(FAILING).send(());
        }
    }
}

/// Runs another job from an entry. That job prints its numbers of PEs and processes.
pub struct Starter;

impl launching_ci::StarterEntries for Starter {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self
    }

    #[entry]
    fn start(&mut self, _cx: &Cx<Self>, how: String, done: Callback<()>) {
        // In each script, `$0` is this program.
        let script = match how.as_str() {
            "program" => r#""$0" echo +p3 && "$0" echo +p2 +n2 && "$0" echo +p1 +sim 1"#,
            "sockets" => r#""$0" echo +p3 with-own-sockets"#,
            "closing" => {
                r#"for fd in /proc/$$/fd/*; do ((${fd##*/} > 2)) && eval "exec ${fd##*/}>&-"; done; exec "$0" echo +p3"#
            }
            "orphan" => {
                r#"(parent=$BASHPID; (while kill -0 $parent 2>&-; do sleep 0.01; done; exec "$0" echo +p3) &) | cat"#
            }
            "hydra" => r#"mpiexec.hydra -launcher fork -iface lo -n 2 "$0" echo +p4"#,
            "library" => {
                assert_eq!(Job::new().pes(3).args(["echo"]).run::<Main>(), Ok(0));
                return done.send(());
            }
            other => panic!("no way is called {other}"),
        };
        let program = std::env::current_exe().unwrap();
        assert!(Command::new("bash").args(["-c", script]).arg(program).status().unwrap().success());
        done.send(());
    }
}

/// Runs a job while the program's own sockets have all low numbers, such as a stale `PMI_FD` has, and
/// checks that the job leaves them alone.
pub fn run_beside_own_sockets() -> ExitCode {
    let pairs = [(); 50].map(|()| UnixStream::pair().unwrap());
    let status = charmeuse::run::<Main>();
    for mut socket in pairs.iter().flat_map(|(near, far)| [near, far]) {
        socket.set_nonblocking(true).unwrap();
        assert_eq!(socket.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    }
    pairs.iter().for_each(|(near, _)| (&*near).write_all(b"still open").unwrap());
    status
}

/// Leaves this process about 200 memory maps.
#[expect(unsafe_code)]
pub fn use_up_memory_maps() {
    use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
    let read = |path| std::fs::read_to_string(path).unwrap();
    let most: usize = read("/proc/sys/vm/max_map_count").trim().parse().unwrap();
    // The kernel joins neighbouring maps unless their protections differ.
    let protections = [ProtFlags::READ, ProtFlags::empty()].into_iter().cycle();
    for protection in protections.take(most - read("/proc/self/maps").lines().count() - 200) {
        // SAFETY: the map is new, and is never used.
        unsafe { mmap_anonymous(std::ptr::null_mut(), 1, protection, MapFlags::PRIVATE) }.unwrap();
    }
}
