//! Transactions through Java's client, librdkafka and Ottla's client, and Kafka's tool for them.

use anyhow::Result;
use ottla_harness::wire::Topic;

use crate::drivers::{Driver, Library};
use crate::external::tools::Shell;
use crate::run::Run;

const TOOL: &str = "TransactionsCommand";

fn drivers(run: &Run) -> Result<Vec<Driver>> {
    let libraries = [Library::Java, Library::Librdkafka, Library::Rust];
    libraries.into_iter().map(|library| Driver::start(run, library)).collect()
}

pub(crate) fn transact(
    run: &Run,
    driver: &Driver,
    id: &str,
    topic: &Topic,
    steps: &str,
) -> Result<String> {
    Ok(driver.call(format!("transact {} {} {steps}", run.name(id), topic.name))?.join(","))
}

pub(crate) fn see_visible(
    run: &mut Run,
    label: &str,
    reader: &Driver,
    topic: &Topic,
    values: &[i32],
) -> Result<()> {
    let probe = |_: &Run| {
        let lines = reader.call(format!("visible {}", topic.name))?;
        let mut seen = lines.iter().map(|line| line.parse()).collect::<Result<Vec<i32>, _>>()?;
        seen.sort();
        Ok(format!("{seen:?}").replace(' ', ""))
    };
    let label = format!("{label}, as {} reads it", reader.library);
    run.see_soon(&label, probe, &format!("{values:?}").replace(' ', ""))
}

pub(crate) fn each_reads_what_the_others_commit(run: &mut Run) -> Result<()> {
    let drivers = drivers(run)?;
    for (place, writer) in drivers.iter().enumerate() {
        let (name, next) = (writer.library.to_string(), &drivers[(place + 1) % drivers.len()]);
        let topic = run.topic(&name, 2, &[])?;
        let endings =
            transact(run, writer, &name, &topic, "0 1 commit 2 3 abort 4 5 pause commit")?;
        run.see(&name, endings, "committed,aborted");
        let bystander = transact(run, next, &format!("{name}-bystander"), &topic, "6 7 commit")?;
        run.see("behind an open transaction", bystander, "committed");
        see_visible(run, "while it is open", next, &topic, &[0, 1])?;
        run.see(&name, writer.call("resume".to_owned())?.join(","), "committed");
        for reader in &drivers {
            see_visible(run, &name, reader, &topic, &[0, 1, 4, 5, 6, 7])?;
        }
        run.see_ends("four records and four markers", &topic, &[8, 8])?;
    }
    Ok(())
}

pub(crate) fn a_successor_fences(run: &mut Run) -> Result<()> {
    let drivers = drivers(run)?;
    for (place, zombie) in drivers.iter().enumerate() {
        let (name, successor) = (zombie.library.to_string(), &drivers[(place + 1) % drivers.len()]);
        let topic = run.topic(&name, 2, &[])?;
        transact(run, zombie, &name, &topic, "0 1 pause commit")?;
        let ending = transact(run, successor, &name, &topic, "2 3 commit")?;
        run.see(&format!("{} takes over", successor.library), ending, "committed");
        run.see(&name, zombie.call("resume".to_owned())?.join(","), "fenced");
        see_visible(run, &name, zombie, &topic, &[2, 3])?;
    }
    Ok(())
}

/// Each library copies what the last one copied, so that it reads past markers and aborted records.
pub(crate) fn copying_is_exactly_once(run: &mut Run) -> Result<()> {
    let (drivers, values) = (drivers(run)?, Vec::from_iter(0..40));
    let mut input = run.topic("input", 2, &[])?;
    let steps = String::from_iter(values.iter().map(|value| format!("{value} "))) + "commit";
    transact(run, &drivers[0], "source", &input, &steps)?;
    for driver in &drivers {
        let name = driver.library.to_string();
        let (output, group) = (run.topic(&name, 2, &[])?, run.group(&name)?);
        driver.call(format!(
            "copy {} {} {} {}",
            &*group.0,
            input.name,
            output.name,
            values.len()
        ))?;
        see_visible(run, &name, driver, &output, &values)?;
        input = output;
    }
    Ok(())
}

pub(crate) fn kafkas_tool(run: &mut Run) -> Result<()> {
    let (shell, writer) = (Shell::start(run)?, Driver::start(run, Library::Rust)?);
    let topic = run.topic("t", 2, &[])?;
    transact(run, &writer, "id", &topic, "0 1 pause commit")?;
    // The rest of what it prints is ids and times.
    let ask = |run: &mut Run, command: &str, words: &[&str]| {
        let arguments = format!("--bootstrap-server {} {command}", run.address());
        let output = shell.output(run, TOOL, &arguments)?;
        let missing = Vec::from_iter(words.iter().filter(|&word| !output.contains(word)));
        let seen = if missing.is_empty() { "complete".to_owned() } else { output };
        run.see(command, seen, "complete");
        anyhow::Ok(())
    };
    ask(run, "list", &["Ongoing", "exit=0"])?;
    ask(run, "describe --transactional-id $id", &["Ongoing", "t-0", "t-1", "exit=0"])?;
    ask(
        run,
        "describe-producers --topic $t --partition 0",
        &["CurrentTransactionStartOffset", "exit=0"],
    )?;
    ask(run, "find-hanging --topic $t", &["exit=0"])?;
    ask(run, "abort --topic $t --partition 0 --start-offset 0", &["exit=0"])?;
    run.see_ends("one marker", &topic, &[2, 1])?;
    ask(run, "forceTerminateTransaction --transactionalId $id", &["exit=0"])?;
    run.see("its producer", writer.call("resume".to_owned())?.join(","), "fenced");
    Ok(())
}
