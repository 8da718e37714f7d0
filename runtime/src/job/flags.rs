//! The runtime's flags, which are spelled as Charm++'s and mixed with the program's own.

use std::ffi::OsString;
use std::num::{NonZeroU32, NonZeroU64};
use std::str::FromStr;
use std::time::Duration;

use super::config::{Job, OwnerRequest};
use super::error::{USAGE, UsageError};
use super::routing::Requested;
use super::size::JobSize;
use super::stop_signal::StopSignal;
use crate::services::balance::UnknownBalancer;
use crate::services::checkpoint::ResizeError;

/// What a command line asks for.
#[derive(Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "a program makes one")]
pub(super) enum CommandLine {
    Run(Job),
    Help,
}

/// A mistake on the command line.
#[derive(Debug, thiserror::Error)]
pub(super) enum FlagError {
    #[error("{0:?} is not UTF-8")]
    NotUtf8(OsString),
    #[error("unknown flag `{0}`")]
    UnknownFlag(String),
    #[error("`{flag}` needs {needs}")]
    Missing { flag: String, needs: &'static str },
    #[error("`{flag}` needs {needs}, not `{given}`")]
    BadValue { flag: String, needs: &'static str, given: String },
    #[error("`{0}` is given twice, with different values")]
    Repeated(String),
    #[error("`+sim` has a provider of its own, so it takes no `+provider`")]
    ProviderInSimulation,
    #[error("`{0}` and `{1}` cannot be given together")]
    Exclusive(&'static str, &'static str),
    #[error(transparent)]
    Resize(#[from] ResizeError),
    #[error(transparent)]
    Provider(#[from] charmeuse_net::Error),
    #[error(transparent)]
    Balancer(#[from] UnknownBalancer),
}

impl Job {
    /// Applies the runtime's [flags](crate::run) among `words`, as in `["+p4", "+n2"]`. The other words become the
    /// [arguments](Self::args). This is for a program that reads its command line itself.
    ///
    /// # Errors
    ///
    /// If a flag is wrong. The error for `+help` has the list of flags.
    pub fn flags(self, words: impl IntoIterator<Item: Into<OsString>>) -> Result<Self, UsageError> {
        match parse(self, words.into_iter().map(Into::into)) {
            Ok(CommandLine::Run(job)) => Ok(job),
            Ok(CommandLine::Help) => Err(UsageError::Flags { mistake: USAGE.into() }),
            Err(mistake) => Err(UsageError::Flags { mistake: mistake.to_string() }),
        }
    }
}

/// Changes `job` as the command line says.
pub(super) fn parse(
    mut job: Job,
    args: impl Iterator<Item = OsString>,
) -> Result<CommandLine, FlagError> {
    let utf8 = |arg: OsString| arg.into_string().map_err(FlagError::NotUtf8);
    let mut args = args.map(utf8).collect::<Result<Vec<_>, _>>()?.into_iter();
    let (mut size, mut provider) = (JobSize::default(), None::<String>);
    let (mut seconds, mut loss) = (None::<NonZeroU64>, None::<NonZeroU32>);
    let (mut balancer, mut period, mut restart) = (None::<String>, None::<f64>, None);
    let (mut trace, mut backend, mut seed, mut endpoints) = (None, None, None, None);
    let (mut folder, mut every, mut signal) = (None, None::<humantime::Duration>, None);
    let (mut contact, mut resize, mut joins, mut kills) = (None, None, false, None);
    job.args.0.clear();
    while let Some(arg) = args.next() {
        let bare = arg.trim_start_matches('+');
        if bare.len() == arg.len() || !bare.starts_with(|first: char| first.is_ascii_alphabetic()) {
            let is_last = arg == "--";
            job.args.0.push(arg);
            if is_last {
                job.args.0.extend(&mut args);
            }
            continue;
        }
        let digits = arg.find(|c: char| c != '+' && !c.is_ascii_alphabetic()).unwrap_or(arg.len());
        let (flag, attached) = arg.split_at(digits);
        let mut value = |what| {
            let text = if attached.is_empty() { args.next() } else { Some(attached.into()) };
            FlagValue { flag, what, text }
        };
        match flag {
            "+p" | "++p" => value("a number").store(&mut size.pes)?,
            "+n" | "++n" => value("a number").store(&mut size.processes)?,
            "++ppn" | "+ppn" => value("a number").store(&mut size.per_process)?,
            "+timeout" | "++timeout" => value("at least 1 second").store(&mut seconds)?,
            "+sim" => value("a number as its seed").store(&mut seed)?,
            "+simloss" => value("a number above 0").store(&mut loss)?,
            "+provider" => value("a name").store(&mut provider)?,
            "+endpoints" => value("a number above 0").store(&mut endpoints)?,
            "+device" => value("cuda, opencl or host").store(&mut backend)?,
            "+balancer" => value("a name").store(&mut balancer)?,
            "+LBPeriod" => value("a number of seconds").store(&mut period)?,
            "+restart" => value("a folder").store(&mut restart)?,
            "+checkpoint" => value("a folder").store(&mut folder)?,
            "+every" => value("a time with its unit, such as 90s or 30m").store(&mut every)?,
            "+signal" => value(StopSignal::NAMES).store(&mut signal)?,
            "+contact" => value("a file").store(&mut contact)?,
            "+resize" => value("a number of processes").store(&mut resize)?,
            "+simkill" => value("a number above 0").store(&mut kills)?,
            "+trace" => value("a file").store(&mut trace)?,
            _ if !attached.is_empty() => return Err(FlagError::UnknownFlag(arg)),
            "+pin" | "+setcpuaffinity" => job.is_pinned = true,
            "+resilient" => job.is_resilient = true,
            "+join" => joins = true,
            "+info" => job.shows_info = true,
            "+stats" => job.shows_statistics = true,
            "+help" | "++help" => return Ok(CommandLine::Help),
            "++quiet" => job.balancing.is_quiet = true,
            "++local" => {}
            _ => return Err(FlagError::UnknownFlag(arg)),
        }
    }
    // The flags replace the program's size as a whole, since numbers from the two need not add up.
    if size != JobSize::default() {
        job.size = size;
    }
    if provider.is_some() && seed.is_some() {
        return Err(FlagError::ProviderInSimulation);
    }
    provider.as_deref().map(|list| Requested::parse(list, &job.providers)).transpose()?;
    balancer.map_or(Ok(()), |name| job.balancing.choose(&name))?;
    if let Some(seconds) = period {
        let period = Duration::try_from_secs_f64(seconds).ok().filter(|it| !it.is_zero());
        let bad = || FlagError::BadValue {
            flag: "+LBPeriod".into(),
            needs: "a time above 0",
            given: seconds.to_string(),
        };
        job.balancing.period = Some(period.ok_or_else(bad)?);
        job.balancing
            .balancer
            .ok_or(FlagError::Missing { flag: "+LBPeriod".into(), needs: "a `+balancer`" })?;
    }
    job.checkpoints.restart = restart.or(job.checkpoints.restart);
    job.checkpoints.folder = folder.or(job.checkpoints.folder);
    job.checkpoints.period = every.map(Into::into).or(job.checkpoints.period);
    job.stop_signal = signal;
    (job.contact, job.turns_per_kill) = (contact.or(job.contact), kills.or(job.turns_per_kill));
    job.is_resilient |= job.contact.is_some() || kills.is_some();
    job.owner_request = match resize {
        Some(_) if joins => return Err(FlagError::Exclusive("+resize", "+join")),
        Some(processes) => Some(OwnerRequest::Resize(ResizeError::check(processes)?)),
        None => joins.then_some(OwnerRequest::Join),
    };
    job.trace = trace.or(job.trace);
    (job.backend, job.endpoints) = (backend.or(job.backend), endpoints.or(job.endpoints));
    job.message_timeout = seconds.map(|it| Duration::from_secs(it.get())).or(job.message_timeout);
    (job.provider, job.seed, job.loss) = (provider.or(job.provider), seed.or(job.seed), loss);
    if job.contact.is_some() && job.seed.is_some() {
        return Err(FlagError::Exclusive("+contact", "+sim"));
    }
    let has_folder = job.checkpoints.folder.is_some();
    let dependencies = [
        (
            every.is_some(),
            "+every",
            has_folder || job.is_resilient,
            "`+checkpoint FOLDER` or `+resilient`",
        ),
        (signal.is_some(), "+signal", has_folder, "`+checkpoint FOLDER`"),
        (resize.is_some(), "+resize", job.contact.is_some(), "`+contact FILE`"),
        (joins, "+join", job.contact.is_some(), "`+contact FILE`"),
        (loss.is_some(), "+simloss", job.seed.is_some(), "`+sim SEED`"),
        (kills.is_some(), "+simkill", job.seed.is_some(), "`+sim SEED`"),
    ];
    match dependencies.into_iter().find(|&(is_given, _, is_met, _)| is_given && !is_met) {
        Some((_, flag, _, needs)) => Err(FlagError::Missing { flag: flag.into(), needs }),
        None => Ok(CommandLine::Run(job)),
    }
}

/// The text that follows a flag, with what an error says of that flag.
struct FlagValue<'a> {
    flag: &'a str,
    what: &'static str,
    text: Option<String>,
}

impl FlagValue<'_> {
    fn store<T: FromStr + PartialEq>(self, slot: &mut Option<T>) -> Result<(), FlagError> {
        let (flag, needs) = (self.flag.to_owned(), self.what);
        let Some(given) = self.text else { return Err(FlagError::Missing { flag, needs }) };
        // A value that looks like a flag means that the real value was forgotten.
        let Some(value) = given.parse().ok().filter(|_| !given.starts_with('+')) else {
            return Err(FlagError::BadValue { flag, needs, given });
        };
        if slot.as_ref().is_some_and(|earlier| *earlier != value) {
            return Err(FlagError::Repeated(flag));
        }
        *slot = Some(value);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_line(line: &str) -> Result<CommandLine, String> {
        parse(Job::new(), line.split(' ').map(OsString::from)).map_err(|it| it.to_string())
    }

    #[test]
    fn flags_are_taken_from_among_the_arguments() {
        let mut job = Job::new().pes(4).processes(2).args(["a", "+5", "-x", "+", "--", "+p9"]);
        job.size.per_process = Some(2);
        job.message_timeout = Some(Duration::from_secs(9));
        job.balancing.is_quiet = true;
        let line = "+p4 +timeout 9 a ++local +n 2 +5 -x ++ppn 2 ++quiet + -- +p9";
        assert_eq!(parse_line(line), Ok(CommandLine::Run(job)));
        assert_eq!(parse_line("a +help"), Ok(CommandLine::Help));
    }

    #[test]
    fn checkpoints_have_a_folder_a_period_and_a_signal() {
        let mut job = Job::new().checkpoint("state").checkpoint_every(Duration::from_secs(5400));
        job.stop_signal = Some(StopSignal(signal_hook::consts::SIGUSR2));
        for line in [
            "+checkpoint state +every 90m +signal USR2",
            "+signal SIGUSR2 +every1h30m +checkpoint state",
        ] {
            assert_eq!(parse_line(line), Ok(CommandLine::Run(job.clone())));
        }
        for (line, cause) in [
            ("+every 1h", "`+every` needs `+checkpoint FOLDER` or `+resilient`"),
            ("+resilient +signal USR2", "`+signal` needs `+checkpoint FOLDER`"),
            ("+resize 2", "`+resize` needs `+contact FILE`"),
            ("+contact a +resize 0", "a resilient job has 1 to 1024 processes, not 0"),
            ("+contact a +resize 2 +join", "`+resize` and `+join` cannot be given together"),
            ("+simkill 9", "`+simkill` needs `+sim SEED`"),
            (
                "+checkpoint a +every 60",
                "`+every` needs a time with its unit, such as 90s or 30m, not `60`",
            ),
            (
                "+checkpoint a +signal KILL",
                "`+signal` needs TERM, INT, HUP, USR1, USR2, URG or XCPU, not `KILL`",
            ),
        ] {
            assert_eq!(parse_line(line), Err(cause.into()));
        }
    }

    #[test]
    fn a_balancer_is_chosen_by_either_name() {
        let job =
            Job::new().balancer(&crate::balance::Refine).balance_every(Duration::from_millis(500));
        for line in ["+balancer refine +LBPeriod 0.5", "+LBPeriod0.5 +balancer RefineLB"] {
            assert_eq!(parse_line(line), Ok(CommandLine::Run(job.clone())));
        }
        for (line, cause) in [
            (
                "+balancer best",
                "`+balancer` needs greedy, refine, rotate, comm, curve, bisect, tree, auto or none, not `best`",
            ),
            ("+balancer comm +LBPeriod -1", "`+LBPeriod` needs a time above 0, not `-1`"),
            ("+balancer none +LBPeriod 1", "`+LBPeriod` needs a `+balancer`"),
        ] {
            assert_eq!(parse_line(line), Err(cause.into()));
        }
    }

    #[test]
    fn flags_replace_the_programs_own_settings() {
        let own = Job::new().pes(6).processes(3).simulate(1).args(["a"]);
        let parse_line =
            |line: &str| parse(own.clone(), line.split(' ').map(OsString::from)).map_err(drop);
        assert_eq!(parse_line("a"), Ok(CommandLine::Run(own.clone())));
        let changed = Job::new().pes(4).simulate(2).pin();
        assert_eq!(parse_line("+p4 +sim 2 +setcpuaffinity"), Ok(CommandLine::Run(changed)));
    }

    #[test]
    fn mistakes_are_named() {
        let mistake = |line| parse_line(line).unwrap_err();
        assert_eq!(mistake("+pfour"), "unknown flag `+pfour`");
        assert_eq!(mistake("++local2"), "unknown flag `++local2`");
        assert_eq!(mistake("+p-1"), "`+p` needs a number, not `-1`");
        assert_eq!(mistake("++ppn x"), "`++ppn` needs a number, not `x`");
        assert_eq!(mistake("+trace +p4"), "`+trace` needs a file, not `+p4`");
        assert_eq!(mistake("+n"), "`+n` needs a number");
        assert_eq!(mistake("+p2 +p3"), "`+p` is given twice, with different values");
        assert_eq!(mistake("+timeout 0"), "`+timeout` needs at least 1 second, not `0`");
        assert_eq!(mistake("+sim +p4"), "`+sim` needs a number as its seed, not `+p4`");
        assert_eq!(mistake("+device gpu"), "`+device` needs cuda, opencl or host, not `gpu`");
        assert_eq!(mistake("+simloss 5"), "`+simloss` needs `+sim SEED`");
    }
}
