//! Ranks a graph with the library, and checks that against the serial iteration: `pagerank [VERTICES]`.

use pagerank::{Graph, pagerank, serial_pagerank};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let vertices = std::env::args().nth(1).map_or(Ok(200_000), |text| text.parse())?;
    let graph = Graph::example(vertices);
    let (ranks, expected) = (pagerank(&graph), serial_pagerank(&graph));
    let error: f64 = ranks.iter().zip(&expected).map(|(a, b)| (a - b).abs()).sum();
    if ranks.len() != expected.len() || error.is_nan() || error > 1e-9 {
        return Err(format!("the ranks differ from the serial run's by {error}").into());
    }
    println!(
        "{vertices} ranks, up to {:.6}, match the serial run",
        ranks.into_iter().fold(0.0, f64::max)
    );
    Ok(())
}
