//! [`Driver`]: a keeper's loop. It gives the [`Keeper`] what other threads report, and carries out its actions.
//!
//! The loop itself never waits for another process, so it goes on answering whatever those do.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_int;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use charmeuse_net::launch::keepers::{
    Address, ChildProcess, Listener, MemberId, MemoryFile, Mesh, MeshEvent, MessageSocket, detach,
};
use charmeuse_net::launch::{HostIdentity, ProcessTree, START_TIMEOUT, WorkerMain};
use charmeuse_net::{Error, LaunchError, ProcessId, Result, wait_for};
use rustix::process::Signal;
use rustix::time::{ClockId, clock_gettime};
use signal_hook::iterator::Signals;
use signal_hook::low_level::{emulate_default_handler, signal_name};

use super::child::{ChildEvent, ComputeChild};
use super::contact::Contact;
use super::input::{Input, serve};
use super::signals::{self, Demand};
use super::wire::{
    Assignment, FromCompute, Greeting, Invitation, KeeperConfig, ToCompute, Welcome,
};
use crate::protocol::recovery::{
    Action, Admission, Departure, Epoch, Event, Keeper, KeeperMessage, Launch, Member, Occasion,
    Piece,
};
use crate::services::checkpoint::warn;

/// How long the keeper that has ended the job waits for the others to go.
const LAST_WAIT: Duration = Duration::from_secs(2);

/// The time since the host was booted. Unlike an [`Instant`] it counts while the host is suspended, so a lease runs out then too.
pub(super) fn uptime() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().expect("that is not negative")
}

/// All that a process needs in order to be a keeper.
pub(super) struct NewKeeper {
    pub(super) config: KeeperConfig,
    pub(super) admission: Admission,
    pub(super) listener: Listener,
    /// The keepers that it has started.
    pub(super) children: Vec<ChildProcess>,
    /// An [`uptime`] at which no keeper was waiting for this one yet. Its clock, and so its first lease, run from then.
    pub(super) began: Duration,
}

/// A keeper, with the processes, sockets and files that it has.
pub(super) struct Driver {
    keeper: Keeper,
    config: KeeperConfig,
    /// The [`uptime`] at which the keeper's clock was 0.
    began: Duration,
    address: Address,
    mesh: Arc<Mesh<KeeperMessage>>,
    inputs: (mpsc::Sender<Input>, mpsc::Receiver<Input>),
    pieces: BTreeMap<Piece, MemoryFile>,
    compute: Option<ComputeChild>,
    /// Whether any compute process of this keeper has come as far as a cut.
    has_packed: bool,
    /// The control sockets of compute processes that have yet to start.
    neighbours: Vec<(Epoch, ProcessId, OwnedFd)>,
    /// What the keepers run that this one starts, and those that it has.
    main: WorkerMain,
    children: BTreeMap<usize, ChildProcess>,
    children_started: usize,
    /// The keepers that have been told of the job's end, and may not have gone yet.
    leaving: BTreeSet<MemberId>,
    /// The owner's connections that wait for a resize.
    resizers: Vec<MessageSocket>,
    /// The signal that this process is to end by, once the job has.
    fatal_signal: Option<c_int>,
    /// Whether the contact file names this keeper.
    is_contact: bool,
    departure: Option<Departure>,
}

impl Driver {
    /// Is a keeper until it departs. It takes signals if it has `caught` some. If `launcher` becomes readable, or on an error, it fails and is a loss to the others.
    pub(super) fn keep(
        NewKeeper { config, admission, listener, children, began }: NewKeeper,
        caught: Option<Signals>,
        launcher: Option<OwnedFd>,
        main: WorkerMain,
    ) -> Result<Departure> {
        let (inputs, address) = (mpsc::channel(), listener.address.clone());
        let [from_mesh, from_callers, from_signals, from_launcher] =
            [(); 4].map(|()| inputs.0.clone());
        let tell = move |event| _ = from_mesh.send(Input::Mesh(event));
        let mesh =
            Mesh::new(config.gate(), (admission.id, address.clone()), &Greeting::Messages, tell);
        let receiving = mesh.clone();
        config
            .gate()
            .serve(listener, move |socket| _ = serve(socket, &receiving, &from_callers))?;
        if let Some(caught) = caught {
            let tell = move |demand| from_signals.send(Input::Signal(demand)).is_ok();
            signals::listen(caught, config.stopping.clone(), tell)?;
        }
        signals::survive_file_size_limit();
        if let Some(launcher) = launcher {
            detach("launcher", move || {
                while let Ok(None) = wait_for([launcher.as_fd()], None) {}
                _ = from_launcher.send(Input::LauncherLost);
            })?;
        }
        let mut driver = Self {
            is_contact: admission.id == MemberId(0),
            keeper: Keeper::new(admission, config.settings),
            config,
            began,
            address,
            mesh,
            inputs,
            pieces: BTreeMap::new(),
            compute: None,
            has_packed: false,
            neighbours: Vec::new(),
            main,
            children: BTreeMap::new(),
            children_started: 0,
            leaving: BTreeSet::new(),
            resizers: Vec::new(),
            fatal_signal: None,
            departure: None,
        };
        children.into_iter().try_for_each(|child| driver.adopt(child))?;
        let departure = driver.run();
        driver.finish(matches!(departure, Ok(Departure::Concluded(_))));
        departure
    }

    fn run(&mut self) -> Result<Departure> {
        let mut next_tick = Instant::now();
        loop {
            let (now, deadline) =
                (Instant::now(), self.compute.as_ref().and_then(|it| it.deadline));
            if now >= next_tick {
                // Ticks that were missed are not made up for, since this process could hear nothing then.
                next_tick = now + self.config.settings.tick;
                self.compute.iter_mut().for_each(ComputeChild::on_tick);
                if let Some(stuck) = self.compute.take_if(|it| it.is_stuck()) {
                    self.handle(Event::Ended(stuck.abandon()), None)?;
                } else {
                    self.handle(Event::Tick, None)?;
                }
            } else if deadline.is_some_and(|deadline| now >= deadline) {
                self.compute.iter_mut().for_each(ComputeChild::kill);
            } else if let Ok(input) =
                self.inputs.1.recv_timeout(deadline.unwrap_or(next_tick).min(next_tick) - now)
            {
                self.take(input)?;
            }
            if let Some(departure) = self.departure.take() {
                return Ok(departure);
            }
        }
    }

    /// Ends the compute process. The keeper that `has_concluded` the job also waits for the others, and leaves none of its own behind.
    fn finish(mut self, has_concluded: bool) {
        self.compute.iter_mut().for_each(ComputeChild::kill);
        if !has_concluded {
            (self.leaving, self.children) = Default::default();
        }
        self.await_exits();
        // Any that are left have been suspended.
        self.children.values().for_each(|child| child.signal(Signal::KILL));
        self.leaving.clear();
        self.await_exits();
        if has_concluded {
            _ = self.config.contact().map(|path| self.contact().remove_from(&path));
        }
        _ = self.fatal_signal.map(emulate_default_handler);
    }

    /// Waits a little for the compute process, the children and the keepers that are leaving. A process may outlast even `SIGKILL`.
    fn await_exits(&mut self) {
        let deadline = Instant::now() + LAST_WAIT;
        while self.compute.is_some() || !self.leaving.is_empty() || !self.children.is_empty() {
            match self.inputs.1.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(Input::Compute(epoch, ChildEvent::Exited)) => {
                    self.compute.take_if(|it| it.epoch == epoch).map(ComputeChild::outcome);
                }
                Ok(Input::Mesh(MeshEvent::Closed(id))) => _ = self.leaving.remove(&id),
                Ok(Input::ChildExited(key)) => self.reap(key),
                Ok(_) => {}
                Err(_) => break,
            }
        }
    }

    fn take(&mut self, input: Input) -> Result<()> {
        let (event, file) = match input {
            Input::Mesh(MeshEvent::Message(from, message)) => (Event::Message(from, message), None),
            Input::Mesh(MeshEvent::Closed(id)) => (Event::Closed(id), None),
            Input::Piece(piece, file) => (Event::Received(piece), Some(file)),
            Input::Unreachable(epoch, cause) => (Event::Unreachable(epoch, cause), None),
            Input::Compute(epoch, event)
                if self.compute.as_ref().is_some_and(|it| it.epoch == epoch) =>
            {
                return self.hear_compute(event);
            }
            Input::Compute(..) => return Ok(()),
            Input::Signal(Demand::Stop) => (Event::Stop, None),
            Input::Signal(Demand::Report) => {
                self.tell_compute(ToCompute::Report);
                return Ok(());
            }
            Input::Signal(Demand::End(signal)) => {
                self.fatal_signal = Some(signal);
                let (name, host) =
                    (signal_name(signal).unwrap_or("a signal"), HostIdentity::this().name);
                (Event::Abort(format!("a process on {host} was ended by {name}")), None)
            }
            Input::LauncherLost => return Err(LaunchError::LauncherLost.into()),
            Input::Resize(processes, socket) => {
                self.resizers.push(socket);
                (Event::Resize(processes), None)
            }
            Input::Neighbour(epoch, peer, socket) => {
                self.neighbours.push((epoch, peer, socket));
                self.pass_neighbours_on();
                return Ok(());
            }
            Input::ChildExited(key) => {
                self.reap(key);
                return Ok(());
            }
            Input::Join { member, fingerprint, socket } => {
                let welcome = self.welcome(member, fingerprint);
                return detach("welcome", move || _ = socket.send(&welcome));
            }
        };
        self.handle(event, file)
    }

    fn welcome(&mut self, member: Member, fingerprint: u64) -> Welcome {
        if fingerprint != self.config.fingerprint {
            return Err("it runs another program, or another build of this one".into());
        }
        Ok((self.config.clone(), self.keeper.admit(member)?))
    }

    fn hear_compute(&mut self, event: ChildEvent) -> Result<()> {
        let ChildEvent::Said(said, attachment) = event else {
            let outcome = self.compute.take().expect("it has been running").outcome();
            return self.handle(Event::Ended(outcome), None);
        };
        self.has_packed |= matches!(said, FromCompute::Packed { .. });
        let (event, outcome) = match said {
            FromCompute::Heartbeat => (None, None),
            FromCompute::Packed { .. } if attachment.is_none() => {
                return Err(Error::system("take a cut over", rustix::io::Errno::MFILE));
            }
            FromCompute::Packed { serial, part } => (Some(Event::Packed { serial, part }), None),
            FromCompute::Paused(processes) => (Some(Event::Paused(processes)), None),
            FromCompute::CannotPause(cause) => (Some(Event::CannotPause(cause)), None),
            FromCompute::Ending(outcome) => (None, Some(outcome)),
        };
        self.compute.as_mut().expect("it is running").on_said(outcome);
        event.map_or(Ok(()), |event| self.handle(event, attachment.map(Into::into)))
    }

    /// Gives the keeper an event, which may have come with a file, and does what it decides.
    fn handle(&mut self, event: Event, mut file: Option<MemoryFile>) -> Result<()> {
        let mut receivers = BTreeSet::new();
        for action in self.keeper.handle(uptime() - self.began, event) {
            match action {
                Action::Send(to, message) => {
                    self.keeper.member(to).inspect(|it| self.mesh.learn(to, &it.address));
                    self.mesh.send(to, message)?;
                    receivers.insert(to);
                }
                Action::Keep(piece) => self.pieces.extend(file.take().map(|file| (piece, file))),
                Action::Discard(piece) => drop(self.pieces.remove(&piece)),
                Action::Transfer(epoch, piece, to) => {
                    let file = self.pieces[&piece].clone();
                    self.call(epoch, to, Greeting::Piece(piece), move |socket| {
                        socket.send_file(&file).and_then(|()| socket.receive()).map(|()| None)
                    })?
                }
                Action::StartCompute(launch) => self.start_compute(launch)?,
                Action::StopCompute { is_ending } => {
                    self.compute.iter_mut().for_each(|compute| compute.stop(is_ending))
                }
                Action::ConfirmCut => self.tell_compute(ToCompute::Committed),
                Action::SaveAndStop => self.tell_compute(ToCompute::Stop),
                Action::PauseCompute => self.tell_compute(ToCompute::Pause),
                Action::Spawn(leader) => {
                    _ = self
                        .spawn(leader)
                        .map_err(|error| warn(&format!("the job cannot grow: {error}")))
                }
                Action::Announce(line) => {
                    _ = io::stderr().write_all(format!("charmeuse: {line}\n").as_bytes())
                }
                Action::Resized(outcome) => {
                    self.resizers.drain(..).for_each(|socket| _ = socket.send(&outcome))
                }
                // The messages that come just before a departure are those that end the job.
                Action::Depart(departure) => {
                    (self.departure, self.leaving) =
                        (Some(departure), std::mem::take(&mut receivers))
                }
            }
        }
        Ok(())
    }

    fn tell_compute(&self, command: ToCompute) {
        self.compute.iter().for_each(|compute| compute.send(command, None));
    }

    fn address_of(&self, id: MemberId) -> Option<Address> {
        self.keeper
            .member(id)
            .map(|member| member.address.clone())
            .or_else(|| self.mesh.address(id))
    }

    /// Has a thread connect to another keeper, and do `work` with the connection. That may have something to report.
    fn call(
        &self,
        epoch: Epoch,
        to: MemberId,
        greeting: Greeting,
        work: impl FnOnce(MessageSocket) -> io::Result<Option<Input>> + Send + 'static,
    ) -> Result<()> {
        let Member { host_name, address, .. } =
            self.keeper.member(to).expect("it is in the roster").clone();
        let (gate, inputs) = (self.config.gate(), self.inputs.0.clone());
        detach("caller", move || {
            let socket = gate.dial(&address).map_err(io::Error::other);
            let outcome = socket.and_then(|it| it.send(&greeting).and_then(|()| work(it)));
            let input = outcome.unwrap_or_else(|cause| {
                let from = HostIdentity::this().name;
                let cause =
                    format!("a process on {from} cannot reach one on {host_name} ({cause})");
                Some(Input::Unreachable(epoch, cause))
            });
            _ = input.map(|input| inputs.send(input));
        })
    }

    fn start_compute(&mut self, launch: Launch) -> Result<()> {
        let Launch { epoch, rank, keepers, occasion, has_had_loss, pieces } = launch;
        let (config, rank, processes) = (&self.config, ProcessId(rank), keepers.len() as u32);
        if let (Some(parent), _) = ProcessTree::place_among_kept(rank, processes) {
            self.call(
                epoch,
                keepers[parent.0 as usize],
                Greeting::Neighbour(epoch, rank),
                move |socket| {
                    socket.set_timeout(None)?;
                    Ok(Some(Input::Neighbour(epoch, parent, socket.into())))
                },
            )?;
        }
        let assignment = Assignment {
            rank,
            processes,
            per_process: config.per_process,
            occasion,
            has_had_loss,
            is_on_trial: occasion == Occasion::Resize || (!pieces.is_empty() && !self.has_packed),
            heartbeat: config.settings.tick,
            first_manifest: config.first_manifest,
            parts: pieces.iter().map(|piece| piece.part).collect(),
        };
        let files = pieces.iter().map(|piece| self.pieces[piece].clone()).collect();
        let patience = START_TIMEOUT.div_duration_f64(config.settings.tick) as u32;
        let inputs = self.inputs.0.clone();
        let tell = move |event| _ = inputs.send(Input::Compute(epoch, event));
        self.compute =
            Some(ComputeChild::start(epoch, &config.args, (assignment, files), patience, tell)?);
        self.pass_neighbours_on();
        if let Some(path) =
            self.config.contact().filter(|_| self.keeper.leads() && !self.is_contact)
        {
            self.is_contact =
                self.contact().write(&path).map_err(|it| warn(&it.to_string())).is_ok();
        }
        Ok(())
    }

    fn contact(&self) -> Contact {
        Contact { secret: self.config.secret, leader: self.address.clone() }
    }

    /// Gives the compute process the control sockets that have come for it, and closes those of earlier ones.
    fn pass_neighbours_on(&mut self) {
        let Some(compute) = &self.compute else { return };
        for (epoch, peer, socket) in self.neighbours.extract_if(.., |it| it.0 <= compute.epoch) {
            if epoch == compute.epoch {
                compute.send(ToCompute::Neighbour(peer), Some(socket));
            }
        }
    }

    fn spawn(&mut self, leader: MemberId) -> Result<()> {
        let leader = self.address_of(leader).expect("the leader has asked for this");
        let child = ChildProcess::keeper(self.main)?;
        let (socket, invitation) =
            (child.socket.clone(), (self.config.clone(), Invitation::Join(leader)));
        detach("invitation", move || _ = socket.send(&invitation))?;
        self.adopt(child)
    }

    fn adopt(&mut self, child: ChildProcess) -> Result<()> {
        let (key, inputs) = (self.children_started, self.inputs.0.clone());
        self.children_started += 1;
        child.on_exit(move || _ = inputs.send(Input::ChildExited(key)))?;
        self.children.insert(key, child);
        Ok(())
    }

    fn reap(&mut self, key: usize) {
        _ = self.children.remove(&key).map(ChildProcess::reap);
    }
}
