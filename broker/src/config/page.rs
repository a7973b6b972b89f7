//! Writes `docs/settings.md` from the table.

use std::path::Path;
use std::{env, fs};

use super::spec::{Kind, Spec, Status};
use super::{foreign, table, tuning};

const REWRITE: &str = "OTTLA_REWRITE_DOCS";
/// The tables follow this line of the page. The prose before it is edited in place.
const MARK: &str = "<!-- The rest is generated: OTTLA_REWRITE_DOCS=1 cargo test -p ottla-broker settings_page -->\n";

#[test]
fn settings_page_matches_the_table() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/settings.md");
    let page = fs::read_to_string(&path).unwrap();
    let (prose, _) = page.split_once(MARK).expect("the page has lost its mark");
    let fresh = format!("{prose}{MARK}{}", tables());
    if env::var_os(REWRITE).is_some() {
        fs::write(&path, fresh).unwrap();
    } else {
        assert!(page == fresh, "docs/settings.md is stale: run this test with {REWRITE}=1");
    }
}

fn tables() -> String {
    let broker = sections("Broker", table::BROKER, "Older name");
    let listener = sections("Listener", table::LISTENER, "Older name");
    let access = sections("Access", table::ACCESS, "Older name");
    let topic = sections("Topic", table::TOPIC, "Default from");
    let group = sections("Group", tuning::GROUP, "Default from");
    let tuning = sections("Dynamic broker", tuning::TUNING, "Older name");
    format!(
        "{broker}{listener}{access}{topic}{group}{tuning}\n## Kafka's other broker settings\n\n\
         The other {} keys of Kafka 4.4 have no effect, and are named together in one warning.\n\
         [`kafka-keys.txt`](../broker/src/config/kafka-keys.txt) lists them.\n",
        foreign::kafka_keys().count(),
    )
}

fn sections(scope: &str, keys: &[Spec], synonym_heading: &str) -> String {
    let section = |title: &str, last_heading: &str, belongs: fn(Status) -> bool| {
        let rows: String = keys.iter().filter(|key| belongs(key.status)).map(row).collect();
        if rows.is_empty() {
            return rows;
        }
        format!(
            "\n## {scope} settings{title}\n\n\
             | Key | {synonym_heading} | Default | Values | {last_heading} |\n\
             |---|---|---|---|---|\n{rows}"
        )
    };
    section("", "Meaning", |status| status == Status::Honoured)
        + &section(" that are restricted", "Meaning, and why other values are refused", |status| {
            matches!(status, Status::Only { .. })
        })
        + &section(" with no effect", "Why", |status| status == Status::NoEffect)
}

fn row(key: &Spec) -> String {
    let (values, doc) = match (key.status, key.kind) {
        (Status::Only { values, because }, _) => {
            let values: Vec<_> = values.iter().map(|value| code(value)).collect();
            (values.join(" or "), format!("{}. {because}", key.doc))
        }
        (_, Kind::List) => ("a list".to_owned(), key.doc.to_owned()),
        (_, kind) => (kind.to_string().replace("a whole number from ", ""), key.doc.to_owned()),
    };
    let [synonym, default] = [key.synonym, key.default].map(|text| text.map(code));
    let (synonym, default) = (synonym.unwrap_or_default(), default.unwrap_or_default());
    format!("| `{}` | {synonym} | {default} | {values} | {doc} |\n", key.name)
}

fn code(text: &str) -> String {
    if text.is_empty() { "empty".to_owned() } else { format!("`{text}`") }
}
