//! What `+info` prints.

use std::io::Write;
use std::ops::Range;

use charmeuse_net::launch::ProcessTree;
use charmeuse_net::{ProcessId, Provider, Providers, Result, Transport};

use super::Job;
use super::handshake::Handshake;

/// Has process 0 print the providers, and how each process's first PE reaches the others'.
pub(super) fn show(
    job: &Job,
    handshake: &Handshake,
    transport: Option<&mut Transport>,
    peers: &mut ProcessTree,
) -> Result<()> {
    let (topology, me) = (handshake.topology, peers.me());
    let pes = span("PE", "PEs", topology.pes_of(me));
    let mut text = format!("{}, pid {}: {pes}\n", handshake.name_of(me), std::process::id());
    if let Some(transport) = transport {
        let others = (0..topology.processes).filter(|&process| process != me.0);
        let route = |process| transport.endpoint.route(topology.first_pe(ProcessId(process)));
        let routes = others.clone().map(route).collect::<Result<Vec<_>>>()?;
        let routes = Vec::from_iter(others.zip(routes));
        for alike in routes.chunk_by(|a, b| a.0 + 1 == b.0 && a.1 == b.1) {
            let ((first, route), count) = (&alike[0], alike.len() as u32);
            let processes = span("process", "processes", *first..first + count);
            text += &format!("  to {processes}, by {}: {route}\n", job.provider_name());
        }
    }
    let all = peers.all_gather(&text)?;
    if me == ProcessId::FIRST {
        print(&job.providers, &all.concat());
    }
    Ok(())
}

/// Prints the providers, and then `routes`.
pub(super) fn print(providers: &Providers, routes: &str) {
    let describe = |provider: &dyn Provider| {
        let version = provider.probe().unwrap_or_else(|error| format!("not available: {error}"));
        let tables = Vec::from_iter(provider.tables().iter().map(ToString::to_string)).join(", ");
        format!("provider {}: {}\n  {tables}\n", provider.name(), version.replace('\n', " "))
    };
    let providers = String::from_iter(providers.iter().map(describe));
    _ = write!(std::io::stdout(), "Charmeuse {}\n{providers}{routes}", env!("CARGO_PKG_VERSION"));
}

fn span(one: &str, several: &str, numbers: Range<u32>) -> String {
    match numbers.len() {
        1 => format!("{one} {}", numbers.start),
        _ => format!("{several} {} to {}", numbers.start, numbers.end - 1),
    }
}
