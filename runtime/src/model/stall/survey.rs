//! Gathering a [`Report`] from all PEs, and acting on it.

use std::io::Write;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::report::Report;
use super::wait;
use crate::model::collective::wave::{self, Question, WaveId};
use crate::model::letter::{Letter, encoded_by_serde};
use crate::model::pe::Pe;
use crate::provider::launch::Ending;

/// Why a report is wanted.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Occasion {
    Stall,
    Undeliverable,
    Loss {
        sent: u64,
        received: u64,
        timeout: Duration,
    },
    /// An exit with this code, straight from a quiescence at which a message was unmatched.
    Exit(u8),
    Signal,
}

/// Asks for a report, from any PE.
pub(crate) fn request(pe: &Pe, occasion: Occasion) {
    SurveyRequest(occasion).send_first(pe, crate::provider::ROOT_PE);
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SurveyRequest(Occasion);

impl Letter for SurveyRequest {
    const IS_WORK: bool = false;

    fn open(self, pe: &Pe) {
        // A launcher may signal every process.
        if self.0 != Occasion::Signal || !pe.watch.is_surveying.replace(true) {
            wave::start(pe, Survey(self.0));
        }
    }

    encoded_by_serde!();
}

/// What waits on one PE.
pub(crate) fn report_on(pe: &Pe) -> Report {
    let mut report = Report::of(&wait::all_on(pe), pe.scheduler.id(), pe.topology());
    for waiting in pe.service.waits(pe) {
        report.note(waiting, pe.scheduler.id(), pe.topology());
    }
    for collection in pe.directory.collections() {
        let gathering = collection.gathering.borrow();
        report.note_begun(
            collection.id,
            gathering.begun,
            gathering.latest.map(|site| site.to_string()),
        );
    }
    if !pe.outbox.is_clear() {
        report.note_blocked(pe.scheduler.id());
    }
    report
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Survey(Occasion);

impl Question for Survey {
    type Answer = Report;
    const IS_WORK: bool = false;

    fn ask(self, pe: &Pe, wave: WaveId) {
        let mut report = report_on(pe);
        if let Occasion::Loss { .. } = self.0 {
            report.note_traffic(pe.scheduler.id(), pe.scheduler.network().traffic());
        }
        wave::answer::<Self>(pe, wave, report);
    }

    fn merge(all: &mut Report, more: Report) {
        all.merge(more);
    }

    fn conclude(self, pe: &Pe, report: Report) {
        let report = report.finish();
        let cause = match self.0 {
            Occasion::Stall if report.is_empty() => {
                "the job is stalled: nothing runs and nothing waits, but no chare has called `cx.exit`".into()
            }
            Occasion::Stall => format!("the job is stalled: nothing runs, and nothing can wake it{report}"),
            Occasion::Undeliverable => format!("a message cannot be delivered{report}"),
            Occasion::Loss { sent, received, timeout } => format!(
                "messages between processes are lost: {sent} were sent and {received} received \
                 over {}, and all PEs have been idle for {timeout:?} (see `+timeout`){report}",
                pe.program.network
            ),
            Occasion::Exit(_) if report.has_unmatched() => {
                format!("the job exited at quiescence with a message unmatched{report}")
            }
            Occasion::Exit(code) => return pe.scheduler.process().end(Ending::Exit(code)),
            Occasion::Signal => {
                pe.watch.is_surveying.set(false);
                let what = if report.is_empty() { "nothing waits" } else { "these wait" };
                let text = format!("charmeuse: in the running job, {what}{report}\n");
                _ = std::io::stderr().write_all(text.as_bytes());
                return;
            }
        };
        pe.scheduler.process().end(Ending::failure(cause));
    }
}
