//! The runtime's flags, which are spelled as Charm++'s and mixed with the program's own.

use std::ffi::OsString;
use std::time::Duration;

use super::Job;

pub(super) const USAGE: &str = "\
Runtime flags, anywhere on the command line before `--`:
  +pN         run N PEs in all (default: the cores available)
  +nN         run N processes on this host, connected by UCX (default: 1)
  ++ppn N     run N PEs in each process
  +timeout N  fail once a message has been missing for N seconds of idleness (default: 60)
  +help       show this message
  ++local     accepted for Charm++'s sake; all runs are local
  ++quiet     accepted for Charm++'s sake; the runtime prints only errors
Everything else goes to the program.";

#[derive(Debug, PartialEq)]
pub(super) enum Request {
    Run(Job),
    Help,
}

pub(super) fn parse(args: impl Iterator<Item = OsString>) -> Result<Request, String> {
    let utf8 = |arg: OsString| arg.into_string().map_err(|arg| format!("{arg:?} is not UTF-8"));
    let mut args = args.map(utf8).collect::<Result<Vec<_>, _>>()?.into_iter();
    let (mut job, mut seconds) = (Job::new(), None);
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
        let count = match flag {
            "+p" | "++p" => &mut job.layout.pes,
            "+n" | "++n" => &mut job.layout.processes,
            "++ppn" | "+ppn" => &mut job.layout.per_process,
            "+timeout" | "++timeout" => &mut seconds,
            "+help" | "++help" if attached.is_empty() => return Ok(Request::Help),
            "++local" | "++quiet" if attached.is_empty() => continue,
            _ => return Err(format!("unknown flag `{arg}`")),
        };
        let value = if attached.is_empty() { args.next() } else { Some(attached.into()) };
        let value = value.ok_or_else(|| format!("`{flag}` needs a number"))?;
        let number =
            value.parse().map_err(|_| format!("`{flag}` needs a number, not `{value}`"))?;
        if count.replace(number).is_some_and(|earlier| earlier != number) {
            return Err(format!("`{flag}` is given twice, with different numbers"));
        }
    }
    if seconds == Some(0) {
        return Err("`+timeout` needs at least 1 second".into());
    }
    job.message_timeout = seconds.map(|seconds| Duration::from_secs(seconds as u64));
    Ok(Request::Run(job))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_line(line: &str) -> Result<Request, String> {
        parse(line.split(' ').map(OsString::from))
    }

    #[test]
    fn flags_are_taken_from_among_the_arguments() {
        let mut job = Job::new().pes(4).processes(2).args(["a", "+5", "-x", "+", "--", "+p9"]);
        job.layout.per_process = Some(2);
        job.message_timeout = Some(Duration::from_secs(9));
        let line = "+p4 +timeout 9 a ++local +n 2 +5 -x ++ppn 2 ++quiet + -- +p9";
        assert_eq!(parse_line(line), Ok(Request::Run(job)));
        assert_eq!(parse_line("a +help"), Ok(Request::Help));
    }

    #[test]
    fn mistakes_are_named() {
        let mistake = |line| parse_line(line).unwrap_err();
        assert_eq!(mistake("+pfour"), "unknown flag `+pfour`");
        assert_eq!(mistake("++local2"), "unknown flag `++local2`");
        assert_eq!(mistake("+p-1"), "`+p` needs a number, not `-1`");
        assert_eq!(mistake("++ppn x"), "`++ppn` needs a number, not `x`");
        assert_eq!(mistake("+n"), "`+n` needs a number");
        assert_eq!(mistake("+p2 +p3"), "`+p` is given twice, with different numbers");
    }
}
