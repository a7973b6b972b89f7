//! The series of the health model.

use std::collections::BTreeMap;

use crate::http::Vitals;
use crate::http::page::Page;

pub(super) fn write(page: &mut Page, vitals: &Vitals) {
    let checker = vitals.checker().filter(|_| vitals.serving.get().is_some());
    let problems = checker.map(|checker| checker.cluster());
    page.gauge(
        "ottla_cluster_healthy",
        "1 if the node serves and knows of no problem in the cluster.",
    )
    .add(&[], f64::from(problems.as_ref().is_some_and(Vec::is_empty)));

    let mut counts = BTreeMap::<_, f64>::new();
    problems.iter().flatten().for_each(|it| *counts.entry((it.cause, it.node)).or_default() += 1.0);
    let mut family = page.gauge("ottla_health_problems", "The problems that the node knows of.");
    for ((cause, node), count) in counts {
        let node = node.map(|node| node.to_string()).unwrap_or_default();
        family.add(&[("cause", cause.name()), ("node", &node)], count);
    }
}
