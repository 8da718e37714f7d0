//! What `+info` prints.

use std::io::Write;
use std::ops::Range;

use charmeuse_net::launch::ProcessTree;
use charmeuse_net::{ProcessId, Provider, Providers, Result, Topology, shm};

use super::Job;
use super::connection::Connection;
use super::handshake::Handshake;

/// A process shows its way to at most this many others, since finding one can take a connection.
const MOST_ROUTES: u32 = 16;

/// Has process 0 print the providers, which of them the job uses, and how each process's first PE reaches the others'.
pub(super) fn show(
    job: &Job,
    handshake: &Handshake,
    connection: Option<&mut Connection>,
    peers: &mut ProcessTree,
) -> Result<()> {
    let (topology, me) = (handshake.topology(), peers.me());
    let pes = span("PE", "PEs", topology.pes_of(me));
    let mut text = format!("{}, pid {}: {pes}\n", handshake.name(), std::process::id());
    let mut explanation = String::new();
    if let Some(connection) = connection {
        explanation.clone_from(&connection.choice.explanation);
        text += &peers.while_serving(|| routes(topology, me, connection))??;
    }
    peers.decide(&text, |all| {
        print(&job.providers, &(explanation + &all.concat()));
        Ok(vec![(); all.len()])
    })
}

/// A line for each run of processes that `me` reaches alike. It lists those at distances of 1, 2, 3 and so on, or in a
/// large job of 1, 2, 4 and so on.
fn routes(topology: Topology, me: ProcessId, connection: &mut Connection) -> Result<String> {
    let (transport, count) = (&mut connection.transports[0], topology.processes);
    let next =
        |&distance: &u32| Some(if count <= MOST_ROUTES { distance + 1 } else { 2 * distance });
    let distances = std::iter::successors(Some(1), next).take_while(|&it| it < count);
    let mut others =
        Vec::from_iter(distances.take(MOST_ROUTES as usize).map(|it| (me.0 + it) % count));
    others.sort_unstable();
    let route = |process| {
        let pe = topology.first_pe(ProcessId(process));
        let network = connection.choice.routing.network.filter(|_| !transport.is_neighbour(pe));
        Ok((
            process,
            format!("by {}: {}", network.map_or(shm::NAME, Provider::name), transport.route(pe)?),
        ))
    };
    let routes = others.into_iter().map(route).collect::<Result<Vec<_>>>()?;
    let line = |alike: &[(u32, String)]| {
        let ((first, route), count) = (&alike[0], alike.len() as u32);
        format!("  to {}, {route}\n", span("process", "processes", *first..first + count))
    };
    Ok(routes.chunk_by(|a, b| a.0 + 1 == b.0 && a.1 == b.1).map(line).collect())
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
