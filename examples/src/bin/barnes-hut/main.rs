//! A star cluster under its own gravity, by the method of Barnes and Hut: `barnes-hut [BODIES [STEPS]] [--save FOLDER]`.
//!
//! Each piece has the bodies on one stretch of a space-filling curve, and a tree over them. It fetches the parts of other
//! trees that it needs, through a cache. The pieces in the core have far more to do, so run it with `+balancer curve`.
//! With `--save`, each step leaves a snapshot for `numpy.load`, with a row of place and velocity for each body.

mod bodies;
mod tree;

use std::collections::BTreeMap;
use std::error::Error;
use std::ops::Range;
use std::process::ExitCode;

use charmeuse::files::{Format, Output};
use charmeuse::prelude::*;
use charmeuse::{Cache, WallTime};
use charmeuse_examples::{numbers, save_folder};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use self::bodies::{Body, Field, Vector, distance};
use self::tree::{Node, NodeId, OPENING_ANGLE};

const PIECES: usize = 64;
const TIME_STEP: f64 = 0.01;
const LEVELS_PER_FETCH: usize = 6;
/// How many bodies have their forces checked.
const PROBES: usize = 64;

#[derive(Serialize, Deserialize)]
struct Piece {
    /// The first key of each piece but the first.
    borders: Vec<u64>,
    bodies: Vec<Body>,
    /// These have drifted already, though this piece may not have.
    arrivals: Vec<Body>,
    tree: Option<Node>,
}

impl Migratable for Piece {
    fn coordinates(&self) -> Option<[f64; 3]> {
        self.tree.as_ref().map(|tree| tree.centre.place)
    }
}

#[chare(array)]
impl Piece {
    #[entry]
    fn new(cx: &Cx<Self>, count: usize, borders: Vec<u64>) -> Self {
        let bodies = (cx.index()..count).step_by(PIECES).map(|id| Body::new(id, count)).collect();
        Self { borders, bodies, arrivals: Vec::new(), tree: None }
    }

    /// Takes the first half of a leapfrog step, and hands over the bodies that are now another piece's.
    #[entry]
    fn drift(&mut self, cx: &Cx<Self>, time: f64) {
        let mut leaving = BTreeMap::<usize, Vec<Body>>::new();
        self.bodies.retain_mut(|body| {
            body.kick(time / 2.0);
            body.drift(time);
            let key = body.key();
            let owner = self.borders.partition_point(|&border| border <= key);
            if owner != cx.index() {
                leaving.entry(owner).or_default().push(*body);
            }
            owner == cx.index()
        });
        leaving.into_iter().for_each(|(owner, bodies)| cx.collection().at(owner).accept(bodies));
    }

    #[entry]
    fn accept(&mut self, _cx: &Cx<Self>, bodies: Vec<Body>) {
        self.arrivals.extend(bodies);
    }

    #[entry]
    fn build(&mut self, cx: &Cx<Self>, roots: Callback<Vec<Node>>) {
        self.bodies.append(&mut self.arrivals);
        self.bodies.sort_by_cached_key(|body| (body.key(), body.id));
        self.bodies.iter_mut().for_each(|body| body.field = Field::default());
        let all = 0..self.bodies.len();
        self.tree = (!all.is_empty()).then(|| Node::new((cx.index(), all.clone()), &self.bodies));
        cx.contribute(
            Vec::from_iter(self.tree.as_ref().map(|it| it.copy(&all, 0))),
            reduce::Concat,
            roots,
        );
    }

    #[entry]
    fn fetch(&self, _cx: &Cx<Self>, bodies: Range<usize>) -> Node {
        self.tree
            .as_ref()
            .expect("only a piece with a root is asked")
            .copy(&bodies, LEVELS_PER_FETCH)
    }

    /// Sums the gravity of all trees, and takes the second half of the step.
    #[entry]
    async fn attract(
        cx: &AsyncCx<Self>,
        roots: Vec<Node>,
        cache: Cache<NodeId, Node>,
        time: f64,
        energy: Callback<f64>,
    ) {
        let mut deferred = Vec::new();
        cx.with(|this| {
            let buckets = this.tree.as_ref().map(Node::buckets).unwrap_or_default();
            roots.iter().for_each(|root| root.pull(&buckets, &mut this.bodies, &mut deferred));
        });
        // All nodes of one round are asked for at once, so a piece waits a few times in all, and not once for each.
        while !deferred.is_empty() {
            let (ids, near): (Vec<NodeId>, Vec<_>) = deferred.drain(..).unzip();
            let get = |(piece, bodies): NodeId| {
                cache.get((piece, bodies.clone()), move || cx.collection().at(piece).fetch(bodies))
            };
            for (node, buckets) in join_all(ids.into_iter().map(get)).await.iter().zip(near) {
                cx.with(|this| node.pull(&buckets, &mut this.bodies, &mut deferred));
            }
        }
        let own = cx.with(|this| {
            this.bodies.iter_mut().for_each(|body| body.kick(time / 2.0));
            this.bodies.iter().map(Body::energy).sum()
        });
        cx.contribute(own, reduce::Ordered(reduce::Sum), energy);
    }

    #[entry]
    fn save(&self, _cx: &Cx<Self>, file: Output<f64, 2>, first_row: usize) {
        let rows = Vec::from_iter(self.bodies.iter().flat_map(|it| [it.point.place, it.velocity]));
        file.write([first_row, 0], [self.bodies.len(), 6], rows.as_flattened());
    }

    #[entry]
    fn probes(&self, cx: &Cx<Self>, found: Callback<Vec<Body>>) {
        cx.contribute(
            Vec::from_iter(self.bodies.iter().filter(|it| it.id < PROBES).copied()),
            reduce::Concat,
            found,
        );
    }

    #[entry]
    fn sum_directly(&self, cx: &Cx<Self>, probes: Vec<Body>, accelerations: Callback<Vec<Vector>>) {
        let at = |probe: &Body| {
            let mut field = Field::default();
            self.bodies.iter().for_each(|body| field.add(probe.point.place, body.point));
            field.acceleration
        };
        cx.contribute(
            Vec::from_iter(probes.iter().map(at)),
            reduce::Ordered(reduce::Sum),
            accelerations,
        );
    }
}

struct Main;

#[chare(main, uses(Piece))]
impl Main {
    #[entry]
    fn new(cx: &Cx<Self>, args: Args) -> Result<Self, &'static str> {
        let (args, folder) = save_folder(&args);
        let Some([count @ 1000..=1_000_000_000, steps]) = numbers(args, [100_000, 10]) else {
            return Err(
                "usage: barnes-hut [BODIES [STEPS]] [--save FOLDER], with 1,000 to 10^9 bodies",
            );
        };
        cx.proxy().run(count, steps, folder);
        Ok(Self)
    }

    #[entry]
    async fn run(
        cx: &AsyncCx<Self>,
        count: usize,
        steps: usize,
        folder: Option<String>,
    ) -> Result<(), Box<dyn Error>> {
        let mut sample =
            Vec::from_iter((0..count.min(100 * PIECES)).map(|id| Body::new(id, count).key()));
        sample.sort_unstable();
        let pieces = PieceProxy::create(
            PIECES,
            count,
            Vec::from_iter((1..PIECES).map(|it| sample[it * sample.len() / PIECES])),
        );
        let (mut energies, mut began) = (Vec::new(), WallTime::now());
        // Step 0 only finds the forces, and what each piece costs.
        for (step, time) in (0..=steps).map(|step| (step, if step == 0 { 0.0 } else { TIME_STEP }))
        {
            pieces.drift(time);
            cx.quiescence().await;
            let roots = Callback::ask(|roots| pieces.build(roots)).await;
            energies.push(
                Callback::ask(|energy| pieces.attract(roots.clone(), Cache::new(), time, energy))
                    .await,
            );
            if let Some(folder) = &folder {
                save(pieces, &roots, count, format!("{folder}/step-{step}.npy")).await?;
            }
            Callback::ask(|done| cx.balance_now(done)).await;
            if step == 0 {
                began = WallTime::now();
            }
        }
        let seconds = began.elapsed().as_secs_f64();
        let (error, drift) =
            (force_error(pieces).await, (energies[steps] / energies[0] - 1.0).abs());
        println!("{steps} steps of {count} bodies in {seconds:.3} s");
        println!(
            "energy {:.9}, which has changed by {drift:.1e}; the forces are off by {error:.1e}",
            energies[steps]
        );
        // A point in place of a node leaves out the quadrupole, which goes with the square of the angle.
        if !(error < 0.01 * OPENING_ANGLE.powi(2) && drift < 1e-3) {
            return Err("that is too much".into());
        }
        println!("matches direct summation");
        cx.exit(0);
        Ok(())
    }
}

async fn save(
    pieces: PieceProxy,
    roots: &[Node],
    count: usize,
    path: String,
) -> Result<(), Box<dyn Error>> {
    let (file, mut row) =
        (Callback::ask(|opened| Output::create(path, Format::Npy, [count, 6], opened)).await?, 0);
    for Node { id: (piece, bodies), .. } in roots {
        pieces.at(*piece).save(file.clone(), row);
        row += bodies.len();
    }
    Ok(Callback::ask(|done| file.close(done)).await?)
}

/// The root mean square of the relative errors in some bodies' accelerations.
async fn force_error(pieces: PieceProxy) -> f64 {
    let probes = Callback::ask(|found| pieces.probes(found)).await;
    let exact = Callback::ask(|sums| pieces.sum_directly(probes.clone(), sums)).await;
    let errors = probes
        .iter()
        .zip(exact)
        .map(|(it, exact)| distance(it.field.acceleration, exact) / distance(exact, [0.0; 3]));
    (errors.map(|it| it * it).sum::<f64>() / PROBES as f64).sqrt()
}

fn main() -> ExitCode {
    charmeuse::run::<Main>()
}
