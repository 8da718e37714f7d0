//! Measuring the memory of the whole job.

use std::error::Error;

use charmeuse::prelude::*;

use crate::scale;

pub async fn resident_bytes(gauges: scale::GaugeProxy) -> usize {
    let (total, reply) = Callback::future();
    gauges.report(total);
    reply.await
}

pub struct Gauge;

impl scale::GaugeEntries for Gauge {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Gauge
    }

    #[entry]
    fn report(&self, cx: &Cx<Self>, total: Callback<usize>) -> Result<(), Box<dyn Error>> {
        let status = std::fs::read_to_string("/proc/self/status")?;
        let field = status.split_whitespace().skip_while(|&word| word != "VmRSS:").nth(1);
        let kibibytes: usize = field.ok_or("the resident size is not reported")?.parse()?;
        cx.contribute(kibibytes * 1024, reduce::Sum, total);
        Ok(())
    }
}
