//! Time by site, and the words for the sites that have most of it.

use crate::sites::{RoutineId, Site, Sites};
use crate::words;
use rustc_hash::FxHashMap;
use std::hash::Hash;

/// The user's own code is named before a library's if it has this share of the time.
const USERS_SHARE: f64 = 0.25;

#[derive(Clone, Default)]
pub struct Tally(FxHashMap<Site, f64>);

/// Sums by key, the heaviest first.
pub fn ranked<Key: Clone + Ord + Hash>(items: impl IntoIterator<Item = (Key, f64)>) -> Vec<(Key, f64)> {
    let mut sums = FxHashMap::<Key, f64>::default();
    items.into_iter().for_each(|(key, ns)| *sums.entry(key).or_default() += ns);
    let mut sums = Vec::from_iter(sums);
    sums.sort_by(|a, b| b.1.total_cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
    sums
}

pub fn heaviest<Key: Clone + Ord + Hash>(items: impl IntoIterator<Item = (Key, f64)>) -> Option<(Key, f64)> {
    ranked(items).into_iter().next()
}

impl Tally {
    pub fn add(&mut self, site: Site, ns: f64) {
        *self.0.entry(site).or_default() += ns;
    }

    pub fn iter(&self) -> impl Iterator<Item = (Site, f64)> {
        self.0.iter().map(|(&site, &ns)| (site, ns))
    }

    pub fn total(&self) -> f64 {
        self.0.values().fold(0.0, |sum, ns| sum + ns)
    }

    pub fn only(&self, is_wanted: impl Fn(&Site) -> bool) -> Self {
        Self(self.iter().filter(|(site, _)| is_wanted(site)).collect())
    }

    fn placed(&self) -> Self {
        let users = self.only(|site| site.is_users);
        if users.total() >= USERS_SHARE * self.total() {
            users
        } else {
            self.only(|site| site.place.is_some())
        }
    }

    /// The heaviest line of the heaviest function.
    pub fn top(&self) -> Option<Site> {
        let placed = self.placed();
        let (routine, _) = heaviest(placed.iter().map(|(site, ns)| (site.routine(), ns)))?;
        placed.only(|site| site.routine() == routine).top_line()
    }

    /// The heaviest line, with the call that has most of its time if one has half.
    pub fn top_line(&self) -> Option<Site> {
        let placed = self.placed();
        let (place, ns) = heaviest(placed.iter().map(|(site, ns)| (site.place, ns)))?;
        let own = placed.only(|site| site.place == place);
        let (call, call_ns) = heaviest(own.iter().map(|(site, ns)| (site.call, ns)))?;
        let (site, _) = heaviest(own.only(|site| site.call == call).iter())?;
        Some(Site { call: call.filter(|_| call_ns >= ns / 2.0), ..site })
    }

    /// The functions that each have a notable share.
    pub fn routines(&self) -> Vec<RoutineId> {
        let all = ranked(self.iter().filter_map(|(site, ns)| Some((site.routine()?, ns))));
        all.into_iter().take_while(|&(_, ns)| ns >= 0.1 * self.total()).map(|(routine, _)| routine).collect()
    }

    /// Such as "`load` (60%) and `parse` (20%)", in shares of `whole_ns`.
    pub fn leaders(&self, whole_ns: f64, sites: &Sites) -> String {
        const NAMED: usize = 2;
        let all = ranked(self.placed().iter().map(|(site, ns)| (name_of(&site, sites), ns)));
        let notable = all.iter().take(NAMED).filter(|(_, ns)| *ns >= all[0].1 / 5.0);
        words::listed(notable.map(|(name, ns)| format!("{name} ({})", words::share(*ns, whole_ns))))
    }
}

/// The function of a site between backticks, or what stands for it.
pub fn name_of(site: &Site, sites: &Sites) -> String {
    let named = site.routine().and_then(|routine| sites.name(routine)).or_else(|| sites.name(site.call?));
    let line = || Some(format!("the line {}", sites.file_and_line(site.place?)?));
    named.map(|name| format!("`{name}`")).or_else(line).unwrap_or("code that has no name".into())
}

/// The same, but the library call comes first.
pub fn call_of(site: &Site, sites: &Sites) -> String {
    site.call
        .and_then(|call| sites.name(call))
        .map_or_else(|| name_of(site, sites), |name| format!("`{name}`"))
}

/// Such as "`halo` (solver.c:11)".
pub fn location_of(site: &Site, sites: &Sites) -> String {
    let name = name_of(site, sites);
    match site.place.and_then(|place| sites.file_and_line(place)) {
        Some(line) if name.starts_with('`') => format!("{name} ({line})"),
        _ => name,
    }
}
