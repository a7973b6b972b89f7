//! `cargo xtask package`: the last commit, used from outside the checkout as its users would.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cargo_metadata::{DependencyKind, Package, Target};
use ottla_harness::{
    Broker, Process, Program, output, target_dir, workspace_dir, workspace_packages,
};
use tempfile::TempDir;

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Install unoptimised builds, which is much quicker
    #[arg(long)]
    debug: bool,
}

pub(crate) fn run(options: &Options) -> Result<ExitCode> {
    let scratch = TempDir::new()?;
    let (root, clone) = (scratch.path(), scratch.path().join("clone"));
    output(Command::new("git").arg("clone").arg(workspace_dir()).arg(&clone), b"")?;
    let mut published = workspace_packages(&clone)?;
    published.retain(|package| package.publish.as_ref().is_none_or(|to| !to.is_empty()));
    let selected = published.iter().flat_map(|package| ["--package", package.name.as_str()]);
    cargo(&clone, &Vec::from_iter(["package", "--locked"].into_iter().chain(selected)))?;
    let patches = unpack(root, &published)?;

    let url = format!("file://{}", clone.display());
    let package = format!("packages/broker-bin-{VERSION}");
    let sources: [(&str, &[&str]); 3] = [
        ("path", &["--locked", "--path", "clone/broker-bin"]),
        ("git", &["--locked", "--git", &url, "broker-bin"]),
        ("package", &["--config", &patches, "--path", &package]),
    ];
    let mut nodes = Vec::new();
    for (name, source) in sources {
        let profile = if options.debug { "dev" } else { "release" };
        cargo(root, &[&["install", "--profile", profile, "--root", name], source].concat())?;
        nodes.push(serve_a_record(&root.join(name))?);
        println!("ok: installed from the {name}, and served a record");
    }
    let address = nodes[0].address().to_string();
    for package in published.iter().filter(|package| package.targets.iter().any(Target::is_lib)) {
        let project = root.join(format!("uses-{}", package.name));
        for program in write_project(&project, package)? {
            let mut arguments = vec!["run", "--config", &patches, "--bin", &program];
            // Only the client's examples need a broker to be running.
            if package.name == "ottla-client" {
                arguments.push(&address);
            }
            cargo(&project, &arguments)?;
            println!("ok: a new project runs {program} on {}", package.name);
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Writes a project that uses the library `package`, and returns the names of its programs. They
/// are the library's examples, or else one that only links it.
fn write_project(project: &Path, package: &Package) -> Result<Vec<String>> {
    fs::create_dir_all(project)?;
    let (mut programs, mut source, mut own_features) =
        (BTreeMap::new(), String::new(), BTreeSet::new());
    for example in package.targets.iter().filter(|target| target.is_example()) {
        programs.insert(example.name.clone(), PathBuf::from(&example.src_path));
        source += &example_source(example)?;
        own_features.extend(&example.required_features);
    }
    if programs.is_empty() {
        let main = project.join("main.rs");
        fs::write(
            &main,
            format!("use {} as _;\nfn main() {{}}\n", package.name.replace('-', "_")),
        )?;
        programs.insert("an-empty-main".to_owned(), main);
    }

    let words = source.split(|it: char| !it.is_alphanumeric() && it != '_' && it != ':');
    let paths = BTreeSet::from_iter(words.filter_map(|word| Some(word.split_once("::")?.0)));
    // As a user would, it adds only the crates that the examples name.
    let mut dependencies =
        BTreeMap::from([(package.name.as_str(), (VERSION.to_owned(), own_features))]);
    for dependency in package.dependencies.iter().filter(|it| it.kind != DependencyKind::Build) {
        let is_named = paths.contains(dependency.name.replace('-', "_").as_str());
        if is_named && package.name != dependency.name {
            let (_, features) = dependencies
                .entry(&dependency.name)
                .or_insert_with(|| (dependency.req.to_string(), BTreeSet::new()));
            features.extend(&dependency.features);
        }
    }

    let mut manifest = format!("[package]\nname = 'uses-{}'\nedition = '2024'\n", package.name);
    for (name, path) in &programs {
        manifest += &format!("[[bin]]\nname = {name:?}\npath = {path:?}\n");
    }
    for (name, (version, features)) in dependencies {
        let features = Vec::from_iter(features);
        manifest +=
            &format!("[dependencies.{name}]\nversion = {version:?}\nfeatures = {features:?}\n");
    }
    fs::write(project.join("Cargo.toml"), manifest)?;
    Ok(programs.into_keys().collect())
}

/// The text of an example, which is one file, or a directory of files with a `main.rs`.
fn example_source(example: &Target) -> Result<String> {
    let path = &example.src_path;
    match path.parent().filter(|_| path.ends_with("main.rs")) {
        Some(directory) => {
            fs::read_dir(directory)?.map(|it| fs::read_to_string(it?.path())).collect()
        }
        None => fs::read_to_string(path),
    }
    .with_context(|| format!("cannot read the example {}", example.name))
}

/// One target directory for all the builds, so that other people's crates are seldom compiled
/// twice.
fn build_dir() -> PathBuf {
    target_dir().join("outside")
}

fn cargo(directory: &Path, arguments: &[&str]) -> Result<()> {
    let mut cargo = ottla_harness::cargo(directory);
    cargo.args(arguments).env("CARGO_TARGET_DIR", build_dir());
    let status = Process::spawn(&mut cargo)?.wait(Duration::from_secs(3600))?;
    ensure!(status.success(), "cargo {} failed", arguments.join(" "));
    Ok(())
}

/// Unpacks the packages, and returns the path of a Cargo configuration that uses them in place of
/// the registry's.
fn unpack(root: &Path, published: &[Package]) -> Result<String> {
    let (unpacked, mut patches) = (root.join("packages"), "[patch.crates-io]\n".to_owned());
    fs::create_dir(&unpacked)?;
    for package in published {
        let stem = format!("{}-{}", package.name, package.version);
        let archive = build_dir().join(format!("package/{stem}.crate"));
        // With -m the files get the present time, or Cargo would reuse an earlier run's build.
        output(Command::new("tar").arg("-xmzf").arg(&archive).current_dir(&unpacked), b"")?;
        if package.targets.iter().any(Target::is_lib) {
            patches += &format!("{}.path = {:?}\n", package.name, unpacked.join(stem));
        }
    }
    let path = root.join("patches.toml");
    fs::write(&path, patches)?;
    Ok(path.display().to_string())
}

/// Starts the binary that is installed under `root`, and has it write and read a record.
fn serve_a_record(root: &Path) -> Result<Broker> {
    let binary = root.join("bin/ottla");
    let node = Broker::start(&Program::Ottla(binary.clone()), &root.join("node"), &[])?;
    let ottla = |words: &[&str], input: &[u8]| {
        output(Command::new(&binary).args(words).args(["-b", &node.address().to_string()]), input)
    };
    ottla(&["produce", "greetings"], b"hello\n")?;
    let (read, _) = ottla(&["consume", "greetings", "-g", "readers"], b"")?;
    ensure!(read == "hello\n", "wrote \"hello\", and read {read:?}");
    Ok(node)
}
