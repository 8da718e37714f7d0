use proptest::prelude::*;

use super::*;
use crate::scheduler::MethodInfo;

const INFO: &MethodInfo = &MethodInfo {
    chare: "",
    name: "",
    declared: "",
    index: |_| String::new(),
    views: &[],
    posts: &[],
    is_traced: true,
};

const fn when(wanted: &'static [Wanted], body: u32) -> Arm {
    Arm { wanted, body, declared: "" }
}

const BELOW_LIMIT: u32 = 0;
const INDEX: u32 = 1;
const LOG_PAIR: u32 = 2;
const COUNT: u32 = 3;
const LOG_ONE: u32 = 4;
/// This and the next give 0 and 1.
const ZERO: u32 = 5;

/// ```text
/// entry void run(int round) {
///   while (round < 3) {
///     overlap {
///       forall [i] (0 : 1, 1) when a[i](int x), b(int y) serial { log(round, i, x, y) }
///       case { when c[0](int x) serial { log(round, x) }  when c[1](int x) {} }
///     }
///     serial { round += 1 }
/// } }
/// ```
const SCRIPT: &Script = &Script {
    entries: &[(INFO, 0)],
    triggers: &[INFO; 3],
    counters: &[],
    constructs: &[],
    waits: &[],
    variables: &[],
    steps: &[
        Step::Unless(BELOW_LIMIT, 12),
        Step::Overlap { branches: &[2, 7], join: 10 },
        Step::Forall { low: ZERO, high: ZERO + 1, stride: ZERO + 1, join: 6 },
        Step::Case(&[when(
            &[Wanted { trigger: 0, refnum: Some(INDEX) }, Wanted { trigger: 1, refnum: None }],
            4,
        )]),
        Step::Run(LOG_PAIR),
        Step::End,
        Step::End,
        Step::Case(&[
            when(&[Wanted { trigger: 2, refnum: Some(ZERO) }], 8),
            when(&[Wanted { trigger: 2, refnum: Some(ZERO + 1) }], 9),
        ]),
        Step::Run(LOG_ONE),
        Step::End,
        Step::Run(COUNT),
        Step::Jump(0),
        Step::End,
    ],
};

#[derive(Default)]
struct Log(Vec<Vec<i64>>);

impl Fragments<i64> for Log {
    fn set_entry(&mut self, _: u32) {}

    fn set_refnum(&mut self, _: Option<Refnum>) {}

    fn evaluate(&mut self, fragment: u32, scopes: &mut Scopes<'_, i64>) -> Result<FragmentValue> {
        match fragment {
            BELOW_LIMIT => return Ok(FragmentValue::Truth(*scopes.at(0) < 3)),
            INDEX => return Ok(FragmentValue::number(*scopes.at(1))),
            LOG_PAIR => self.0.push((0..4).map(|depth| *scopes.at(depth)).collect()),
            LOG_ONE => self.0.push((0..2).map(|depth| *scopes.at(depth)).collect()),
            COUNT => *scopes.at(0) += 1,
            _ => return Ok(FragmentValue::number(fragment - ZERO)),
        }
        Ok(FragmentValue::Done)
    }

    fn forall_scope(index: i64) -> i64 {
        index
    }

    fn must_stop(&self) -> bool {
        false
    }
}

/// Runs three rounds on these triggers and reference numbers, doing `between` after each message.
fn log_of(messages: &[(u32, i64)], between: fn(Machine<i64>) -> Machine<i64>) -> Vec<Vec<i64>> {
    let (mut machine, mut log) = (Machine::default(), Log::default());
    machine.start(SCRIPT, 0, Scope { variables: 0, refnum: None });
    for (value, &(trigger, number)) in (100..).zip(messages) {
        machine.deliver(SCRIPT, Key { trigger, refnum: Some(Refnum(number)) }, value);
        assert!(machine.run(SCRIPT, &mut log).is_ok());
        machine = between(machine);
    }
    assert_eq!((machine.branches.len(), machine.unclaimed()), (0, 0));
    log.0
}

proptest! {
    #![proptest_config(crate::seeded(200))]

    #[test]
    fn a_machine_saved_and_restored_after_every_message_does_the_same(
        messages in Just([(0, 0), (0, 1), (1, 7), (1, 8), (2, 0)].repeat(3)).prop_shuffle(),
    ) {
        let log = log_of(&messages, |machine| machine);
        prop_assert_eq!(log.len(), 9);
        let reload = |machine| {
            let bytes = postcard::to_stdvec(&machine).unwrap();
            Machine::restore(postcard::from_bytes(&bytes).unwrap()).unwrap()
        };
        prop_assert_eq!(log_of(&messages, reload), log);
    }
}

#[test]
fn a_forall_is_inclusive_may_be_empty_and_may_count_down() {
    let all = |low, high, stride| indices(low, high, stride).ok().map(Vec::from_iter);
    assert_eq!((all(-1, 3, 2), all(0, -1, 1)), (Some(vec![-1, 1, 3]), Some(vec![])));
    assert_eq!((all(2, 0, -2), all(0, 1, 0)), (Some(vec![2, 0]), None));
    assert_eq!(all(i64::MAX, i64::MAX, 1), Some(vec![i64::MAX]));
}
