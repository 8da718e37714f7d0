//! Choosing a job's network. Each process takes a [`HostSurvey`], and process 0 makes a [`NetworkChoice`] from all.

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::fast_device::FastDevice;
use crate::private_interfaces::{BestPath, Survey};
use crate::provider::{Provider, find_table};
use crate::providers::Providers;
use crate::table::Flags;
use crate::{ofi, ucx};

/// What one process has found of the networks that it could use.
#[derive(Clone, Serialize, Deserialize)]
pub struct HostSurvey {
    /// The process, as reports name it.
    process: String,
    fast_device: Option<FastDevice>,
    /// Providers' names, best first. Each has its best path, or `None` if it was not asked for one, or why it is unusable.
    networks: Vec<(String, std::result::Result<Option<BestPath>, String>)>,
}

impl HostSurvey {
    /// Surveys the `named` provider, or else the built-in networks. Loading one takes a while, so a host with no fast
    /// device stops at the first that works, unless it is to try `all`.
    pub fn take(
        process: String,
        providers: &Providers,
        named: Option<&dyn Provider>,
        has_gpu: bool,
        all: bool,
    ) -> Self {
        let fast_device = FastDevice::find().cloned();
        // Asking for a best path starts the library, which is of no use where only TCP can come of it.
        let is_thorough = fast_device.is_some() || has_gpu;
        let survey = |provider: &dyn Provider| {
            let table = find_table::<dyn Survey>(provider, Flags::NONE).filter(|_| is_thorough);
            let best_path = provider.probe().and_then(|_| table.map(Survey::best_path).transpose());
            (provider.name().to_owned(), best_path.map_err(|error| error.to_string()))
        };
        let mut order = [ucx::NAME, ofi::NAME];
        if fast_device.as_ref().is_some_and(|it| it.prefers_libfabric)
            || std::env::var_os("FI_PROVIDER").is_some()
        {
            order.reverse();
        }
        let mut networks = Vec::from_iter(named.map(survey));
        for provider in order.into_iter().flat_map(|name| providers.get(name)) {
            if named.is_none()
                && (all || fast_device.is_some() || networks.iter().all(|it| it.1.is_err()))
            {
                networks.push(survey(provider));
            }
        }
        Self { process, fast_device, networks }
    }

    fn best_path(&self, name: &str) -> Option<Option<&BestPath>> {
        self.networks.iter().find(|it| it.0 == name)?.1.as_ref().ok().map(Option::as_ref)
    }
}

/// The network of a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NetworkChoice {
    /// The name of its provider.
    pub provider: String,
    /// Why that was chosen among the others, as a clause.
    pub reason: String,
    /// What to tell the user, if it leaves a faster device unused.
    pub warning: Option<String>,
    /// How many endpoints the adapters of each host have, if that is known.
    pub endpoints: Option<usize>,
    /// Whether it moves a GPU's memory itself, on every host.
    pub moves_gpu_memory: bool,
}

impl NetworkChoice {
    /// The first of process 0's networks that all processes can use without sockets, or else that all can use.
    ///
    /// # Errors
    ///
    /// If there is none. The error says for each network which process cannot use it, and why.
    pub fn from_surveys(all: &[HostSurvey]) -> Result<Self> {
        let names = Vec::from_iter(all[0].networks.iter().map(|it| it.0.as_str()));
        let best_paths = |name| all.iter().map(|it| it.best_path(name)).collect::<Option<Vec<_>>>();
        let usable = names.iter().filter(|name| other_fabric(all, name).is_none());
        let usable = usable.filter_map(|&name| Some((name, best_paths(name)?)));
        let is_fast = |best_path: &Option<&BestPath>| best_path.is_some_and(|it| !it.uses_sockets);
        let Some((name, best_paths)) =
            usable.min_by_key(|(_, best_paths)| !best_paths.iter().all(is_fast))
        else {
            return Err(Error::NoNetwork(obstacles(all, &names)));
        };
        let passed_over = all.iter().zip(&best_paths).find_map(|(survey, best_path)| {
            Some((survey, survey.fast_device.as_ref()?, best_path.filter(|it| it.uses_sockets)?))
        });
        let warning = passed_over.map(|(survey, device, best_path)| {
            let (process, device, best_path) = (&survey.process, &device.name, &best_path.name);
            format!(
                "{process} has the faster device {device}, but `{name}` goes over {best_path}. Check how UCX and \
                 libfabric were built, and UCX_TLS, UCX_NET_DEVICES and FI_PROVIDER.{}",
                obstacles(all, &names)
            )
        });
        let reason = match (best_paths[0], &all[0].fast_device) {
            (Some(best_path), _) if best_paths.iter().all(is_fast) => {
                format!("it drives {}", best_path.name)
            }
            (_, Some(device)) => format!("no library drives {} on every host", device.name),
            (_, None) => {
                "it is the first that loads, and there is no device faster than TCP".into()
            }
        };
        Ok(Self {
            provider: name.into(),
            reason,
            warning,
            endpoints: best_paths.iter().flatten().filter_map(|it| it.endpoints).min(),
            moves_gpu_memory: best_paths.iter().all(|it| it.is_some_and(|it| it.moves_gpu_memory)),
        })
    }
}

/// A process whose fabric in the network `name` is not that of process 0, and the two fabrics.
fn other_fabric<'a>(all: &'a [HostSurvey], name: &str) -> Option<(&'a HostSurvey, [&'a str; 2])> {
    let fabric = |survey: &'a HostSurvey| {
        Some(survey.best_path(name)?.and_then(|it| it.fabric.as_deref()).unwrap_or("sockets"))
    };
    let first = fabric(&all[0])?;
    all.iter().find_map(|survey| Some((survey, [fabric(survey).filter(|&it| it != first)?, first])))
}

/// A line for each of the networks `names` that some process cannot use.
fn obstacles(all: &[HostSurvey], names: &[&str]) -> String {
    let obstacle = |name| {
        if let Some((survey, [theirs, first])) = other_fabric(all, name) {
            let process = &survey.process;
            return Some(format!(
                "\n  `{name}` in {process} has {theirs}, and process 0 has {first}; see FI_PROVIDER"
            ));
        }
        all.iter().find_map(|survey| {
            let cause = survey.networks.iter().find(|it| it.0 == name)?.1.as_ref().err()?;
            Some(format!("\n  `{name}` in {}: {}", survey.process, cause.replace('\n', "\n    ")))
        })
    };
    names.iter().copied().filter_map(obstacle).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A host with a fast device, whose networks each have a best path of this name, or no library.
    fn host(networks: [(&str, &str); 2]) -> HostSurvey {
        let best_path = |name: &str| BestPath {
            name: name.into(),
            uses_sockets: name.starts_with("tcp"),
            fabric: name.starts_with("verbs").then(|| "verbs".into()),
            endpoints: Some(name.len()),
            moves_gpu_memory: false,
        };
        let found = |name| {
            if name == "absent" { Err("no library".into()) } else { Ok(Some(best_path(name))) }
        };
        HostSurvey {
            process: "process 7".into(),
            fast_device: Some(FastDevice { name: "mlx5_0".into(), prefers_libfabric: false }),
            networks: networks.map(|(provider, name)| (provider.into(), found(name))).into(),
        }
    }

    #[test]
    fn a_network_that_drives_the_device_on_every_host_wins() {
        let both = host([("ucx", "rc/mlx5_0"), ("ofi", "verbs/mlx5_0")]);
        let choose = |other| NetworkChoice::from_surveys(&[both.clone(), other]).unwrap();
        let first = choose(both.clone());
        assert_eq!(
            (&*first.provider, &*first.reason, first.warning),
            ("ucx", "it drives rc/mlx5_0", None)
        );
        for lacking in ["tcp/eth0", "absent"] {
            let second = choose(host([("ucx", lacking), ("ofi", "verbs/m")]));
            assert_eq!(
                (&*second.provider, second.endpoints, second.warning),
                ("ofi", Some(7), None)
            );
        }
    }

    #[test]
    fn a_network_is_passed_over_if_its_hosts_have_different_fabrics() {
        let hosts = ["verbs/mlx5_0", "tcp/eth0"].map(|name| host([("ofi", name), ("ucx", "tcp")]));
        let chosen = NetworkChoice::from_surveys(&hosts).unwrap();
        assert_eq!(chosen.provider, "ucx");
        assert!(
            chosen
                .warning
                .unwrap()
                .contains("`ofi` in process 7 has sockets, and process 0 has verbs")
        );
    }

    #[test]
    fn tcp_beside_a_faster_device_draws_a_warning_and_no_network_is_an_error() {
        let slow =
            NetworkChoice::from_surveys(&[host([("ucx", "tcp/eth0"), ("ofi", "absent")])]).unwrap();
        let warning = slow.warning.unwrap();
        assert!(
            warning.starts_with(
                "process 7 has the faster device mlx5_0, but `ucx` goes over tcp/eth0."
            )
        );
        assert!(warning.ends_with("\n  `ofi` in process 7: no library"));

        let apart =
            [host([("ucx", "rc"), ("ofi", "absent")]), host([("ucx", "absent"), ("ofi", "verbs")])];
        let error = NetworkChoice::from_surveys(&apart).unwrap_err().to_string();
        assert!(
            error.ends_with("\n  `ucx` in process 7: no library\n  `ofi` in process 7: no library")
        );
    }
}
