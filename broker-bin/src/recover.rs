//! `ottla cluster recover`.

use ottla_broker::Recovery;
use ottla_cli::{Failure, Options, RecoverArgs};

use crate::serve::{config, failed};

pub(crate) fn run(args: &RecoverArgs, options: &Options) -> Result<(), Failure> {
    options.refuse_cluster_flags("cluster recover")?;
    let config = config(args.node.clone())?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(failed)?;
    let outcome = runtime.block_on(async {
        let recovery = Recovery::plan(config, &args.lost).await.map_err(failed)?;
        let plan = recovery.outline().clone();
        args.run(options, &plan, async { recovery.carry_out().await.map_err(failed) }).await
    });
    // A name look-up cannot be cancelled, and must not hold up the exit.
    runtime.shutdown_background();
    outcome
}
