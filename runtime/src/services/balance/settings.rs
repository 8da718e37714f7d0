//! What a job says about balancing.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::balancer::Procedure;
use super::{Auto, Balancer, Bisect, Comm, Curve, Greedy, Refine, Rotate, Tree};
use crate::chare::object::meter::Measure;

/// A job's balancer, its period, and whether its steps are reported.
#[derive(Clone, Copy, Default)]
pub(crate) struct BalancerSettings {
    /// The balancer, which only the main PE runs.
    pub(crate) balancer: Option<&'static dyn Balancer>,
    pub(crate) needs: Needs,
    pub(crate) period: Option<Duration>,
    pub(crate) is_quiet: bool,
}

/// What each PE has to do for the balancer.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Needs {
    pub(crate) measure: Measure,
    pub(super) sizes: bool,
    pub(super) procedure: Procedure,
}

/// The error for a `+balancer` that names none.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("`+balancer` needs {} or none, not `{name}`", known.join(", "))]
pub(crate) struct UnknownBalancer {
    name: String,
    known: Vec<&'static str>,
}

impl BalancerSettings {
    /// Chooses the program's own balancer or a built-in one by name. Charm++'s spelling, as in `GreedyLB`,
    /// works too.
    pub(crate) fn choose(&mut self, name: &str) -> Result<(), UnknownBalancer> {
        let built_in: [&'static dyn Balancer; 8] =
            [&Greedy, &Refine, &Rotate, &Comm, &Curve, &Bisect, &Tree, &Auto];
        let mut known = Vec::from_iter(self.balancer);
        let own = self.balancer.map(Balancer::name);
        known.extend(built_in.into_iter().filter(|it| Some(it.name()) != own));
        let bare = name
            .strip_suffix("LB")
            .map(|it| if it == "Orb" { "bisect".into() } else { it.to_lowercase() });
        let found = known.iter().find(|it| it.name() == name || Some(it.name()) == bare.as_deref());
        if found.is_none() && name != "none" {
            let known = known.iter().map(|it| it.name()).collect();
            return Err(UnknownBalancer { name: name.into(), known });
        }
        self.set(found.copied());
        Ok(())
    }

    pub(crate) fn set(&mut self, balancer: Option<&'static dyn Balancer>) {
        self.balancer = balancer;
        self.needs = balancer.map_or_else(Needs::default, |it| Needs {
            measure: if it.uses_traffic() { Measure::TimeAndCalls } else { Measure::Time },
            sizes: it.uses_sizes(),
            procedure: it.procedure(),
        });
    }

    fn by_name(&self) -> (Option<&str>, Option<Duration>, bool) {
        (self.balancer.map(Balancer::name), self.period, self.is_quiet)
    }
}

impl fmt::Debug for BalancerSettings {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.by_name().fmt(formatter)
    }
}

impl PartialEq for BalancerSettings {
    fn eq(&self, other: &Self) -> bool {
        self.by_name() == other.by_name()
    }
}
