//! The series about what the node runs.

use crate::http::page::Page;
use ottla_quorum::Quorum;

pub(super) fn write(page: &mut Page, quorum: &Quorum) {
    let release = quorum.release();
    page.gauge("ottla_build_info", "Always 1. Its label is the version that the node runs.")
        .add(&[("version", &release.version)], 1.0);
    page.gauge("ottla_format_level", "The format level that the cluster has finalized.")
        .add(&[], quorum.with_image(|image| image.format_level()).get().into());
    page.gauge("ottla_format_level_supported", "The newest format level that the node supports.")
        .add(&[], release.levels.end().get().into());
}
