//! Posts and matches, queued by key until they pair off.

use std::hash::Hash;

use super::queues::Queues;

/// The n-th post on a key meets the n-th match on it. Only keys on which something waits take room.
pub(crate) struct Table<K, P, M> {
    /// No key is in both.
    posts: Queues<K, P>,
    matches: Queues<K, M>,
}

impl<K, P, M> Default for Table<K, P, M> {
    fn default() -> Self {
        Self { posts: Queues::default(), matches: Queues::default() }
    }
}

impl<K: Copy + Eq + Hash, P, M> Table<K, P, M> {
    #[inline]
    pub(crate) fn add_post(&mut self, key: K, post: P) -> Option<(P, M)> {
        if let Some(waiting) = self.matches.take(key, |_| true) {
            return Some((post, waiting));
        }
        self.posts.push(key, post);
        None
    }

    #[inline]
    pub(crate) fn add_match(&mut self, key: K, waiter: M) -> Option<(P, M)> {
        if let Some(waiting) = self.posts.take(key, |_| true) {
            return Some((waiting, waiter));
        }
        self.matches.push(key, waiter);
        None
    }

    pub(super) fn cancel_post(&mut self, key: K, wanted: impl Fn(&P) -> bool) -> Option<P> {
        self.posts.take(key, wanted)
    }

    pub(super) fn posts(&self) -> impl Iterator<Item = &P> {
        self.posts.iter().map(|(_, post)| post)
    }

    pub(crate) fn matches(&self) -> impl Iterator<Item = (&K, &M)> {
        self.matches.iter()
    }

    /// Drops all posts.
    pub(crate) fn clear_posts(&mut self) {
        self.posts = Queues::default();
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Side {
        Post,
        Match,
    }

    #[derive(Clone, Copy, Debug)]
    enum Step {
        Add(Side),
        /// Cancels the post made this many steps ago, if there was one.
        Cancel(usize),
    }

    /// Everything that waits, oldest first: side, key, and the step that added it.
    #[derive(Default)]
    struct Model(Vec<(Side, u8, usize)>);

    impl Model {
        fn take(&mut self, wanted: impl Fn(&(Side, u8, usize)) -> bool) -> Option<usize> {
            self.0.iter().position(wanted).map(|position| self.0.remove(position).2)
        }

        fn add(&mut self, side: Side, key: u8, step: usize) -> Option<usize> {
            let partner = self.take(|other| other.0 != side && other.1 == key);
            self.0.extend(partner.is_none().then_some((side, key, step)));
            partner
        }
    }

    fn step() -> impl Strategy<Value = Step> {
        let sides = prop_oneof![Just(Side::Post), Just(Side::Match)];
        prop_oneof![2 => sides.prop_map(Step::Add), 1 => (1..12_usize).prop_map(Step::Cancel)]
    }

    proptest! {
        #![proptest_config(crate::seeded(500))]

        #[test]
        fn behaves_as_one_list_searched_from_the_front(
            steps in prop::collection::vec((step(), 0..3_u8), 0..200),
        ) {
            let (mut table, mut model) = (Table::default(), Model::default());
            for (now, (step, key)) in steps.into_iter().enumerate() {
                match step {
                    Step::Add(Side::Post) => prop_assert_eq!(
                        table.add_post(key, now),
                        model.add(Side::Post, key, now).map(|waiter| (now, waiter))
                    ),
                    Step::Add(Side::Match) => prop_assert_eq!(
                        table.add_match(key, now),
                        model.add(Side::Match, key, now).map(|post| (post, now))
                    ),
                    Step::Cancel(ago) => {
                        let then = now.wrapping_sub(ago);
                        prop_assert_eq!(
                            table.cancel_post(key, |&post| post == then),
                            model.take(|&waiting| waiting == (Side::Post, key, then))
                        );
                    }
                }
                let keys = (0..3).filter(|&key| model.0.iter().any(|waiting| waiting.1 == key));
                prop_assert!(table.posts.hashed_keys() + table.matches.hashed_keys() <= keys.count());
                let has_match = model.0.iter().any(|waiting| waiting.0 == Side::Match);
                prop_assert_eq!(table.matches().next().is_some(), has_match);
                let posts = model.0.iter().filter(|waiting| waiting.0 == Side::Post);
                prop_assert_eq!(table.posts().count(), posts.count());
            }
        }
    }
}
