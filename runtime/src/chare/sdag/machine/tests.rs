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

const INDEX: u32 = 0;
/// This and the next give 0 and 1.
const ZERO: u32 = 1;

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
        Step::Unless(12),
        Step::Overlap { branches: &[2, 7], join: 10 },
        Step::Forall { low: ZERO, high: ZERO + 1, stride: ZERO + 1, join: 6 },
        Step::Case(&[when(
            &[Wanted { trigger: 0, refnum: Some(INDEX) }, Wanted { trigger: 1, refnum: None }],
            4,
        )]),
        Step::Run,
        Step::End,
        Step::End,
        Step::Case(&[
            when(&[Wanted { trigger: 2, refnum: Some(ZERO) }], 8),
            when(&[Wanted { trigger: 2, refnum: Some(ZERO + 1) }], 9),
        ]),
        Step::Run,
        Step::End,
        Step::Run,
        Step::Jump(0),
        Step::End,
    ],
};

#[derive(Default)]
struct Log(Vec<Vec<i64>>);

impl CompiledCode<i64> for Log {
    fn take_steps(
        &mut self,
        ScriptPosition { step, .. }: ScriptPosition,
        scopes: &mut Scopes<'_, i64>,
        _: &mut Mail<i64>,
    ) -> Result<Stop> {
        let mut log = |variables| self.0.push((0..variables).map(|it| *scopes.at(it)).collect());
        match step {
            4 => log(4),
            8 => log(2),
            10 => *scopes.at(0) += 1,
            _ => {}
        }
        Ok(Stop::Branches(match step {
            0 | 10 if *scopes.at(0) < 3 => 1,
            0 | 10 => 12,
            4 | 8 => step + 1,
            _ => step,
        }))
    }

    fn evaluate(&mut self, expression: u32, scopes: &mut Scopes<'_, i64>) -> Result<i128> {
        Ok(if expression == INDEX { (*scopes.at(1)).into() } else { (expression - ZERO).into() })
    }

    fn forall_scope(index: i64) -> i64 {
        index
    }
}

/// Runs three rounds on these triggers and reference numbers, doing `between` after each message.
fn log_of(messages: &[(u32, i64)], between: fn(Machine<i64>) -> Machine<i64>) -> Vec<Vec<i64>> {
    let (mut machine, mut log) = (Machine::default(), Log::default());
    machine.start(SCRIPT, 0, Scope { variables: 0, refnum: None });
    for (value, &(trigger, number)) in (100..).zip(messages) {
        let first =
            machine.receive(SCRIPT, Key { trigger, refnum: Some(Refnum(number)) }, || value);
        assert!(machine.run(SCRIPT, &mut log, first).is_ok());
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
