//! Replies that carry parts of a file.

use std::os::unix::fs::FileExt;

use ottla_network::ServerOptions;

use crate::toy::Fixture;

#[tokio::test]
async fn copied_and_sent_regions_arrive_in_place() {
    let toy = Fixture::start(ServerOptions::default()).await;
    let content: Vec<u8> = (0..9_000_000).map(|i| (i % 251) as u8).collect();
    toy.file.write_all_at(&content, 0).unwrap();
    let mut regions = vec![(7, 100), (0, 8_000_000), (5, 0), (11, 65_535), (13, 65_536)];
    regions.extend((0..20).map(|i| (i * 1000, 50_000)));

    let (mut request, mut expected) = (String::new(), b"|".to_vec());
    for (start, len) in regions {
        request += &format!(" {start} {len}");
        expected.extend(&content[start..start + len]);
        expected.push(b'|');
    }
    let mut client = toy.connect().await;
    for kind in ["f", "F"] {
        client.send([&format!("{kind}{request}"), "echo"]).await;
        assert!(client.receive().await.unwrap() == expected);
        client.expect(&["echo"]).await;
    }
}

#[tokio::test]
async fn a_short_file_closes_the_connection_rather_than_send_other_bytes() {
    let toy = Fixture::start(ServerOptions::default()).await;
    toy.file.write_all_at(&[1; 1000], 0).unwrap();
    for request in ["f 0 2000", "f 0 200000"] {
        let mut client = toy.connect().await;
        client.send([request]).await;
        assert_eq!(client.receive().await, None);
    }
}
